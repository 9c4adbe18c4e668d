// Turns dt into the `Decays` of a chunk.
#pragma once
#include "layers/ssd/forward/stage.cuh"

constexpr int SLICE_LANES = WARP / SLICES;

// The largest log2 decay at which a chunk's factors stay well within the range of a half.
constexpr float FASTEST_GROWTH = (SAME<Half, float16> ? 4.0f : 64.0f) / TILE;

// Run by one warp, with two tokens in each lane.
DEVICE void write_decays(Decays& decays, Token first, Token second) {
  const int t = 2 * lane_id(), slice = lane_id() / SLICE_LANES;
  const Pair step{first.step, second.step};
  const Pair own{log2_decay(first.log_decay), log2_decay(second.log_decay)};
  const Cumsum early = exclusive_sum<SLICE_LANES>(Cumsum(own.first) + own.second) + own.first;
  const Cumsum late = early + own.second;
  const float later = exclusive_sum<SLICE_LANES, false>(total(own));
  const Pair cumsum{float(early), float(late)}, from_slice_start = fast_exp2(cumsum);
  const Pair to_slice_end = fast_exp2(Pair{later + own.second, later});

  float before = 1, after = 1;
#pragma unroll
  for (int k = 0; k < SLICES; ++k) {
    const float whole = __shfl_sync(ALL_LANES, from_slice_start.second, (k + 1) * SLICE_LANES - 1);
    if (k < slice) before *= whole;
    if (k > slice) after *= whole;
  }
  if constexpr (!SUMMARY) {
    if (lane_id() % SLICE_LANES == SLICE_LANES - 1)
      decays.over_slice[slice] = from_slice_start.second;
    if constexpr (PARTS > 1)
      pair_at(decays.cumsum_rest, t) = {float(early - cumsum.first), float(late - cumsum.second)};
    pair_at(decays.cumsum, t) = cumsum;
    pair_at(decays.step, t) = step;
    pair_at(decays.to_slice_end, t) = STEP_IN_X ? to_slice_end : step * to_slice_end;
  }
  const bool grows = __any_sync(ALL_LANES, fmaxf(own.first, own.second) > FASTEST_GROWTH);
  if (lane_id() == 0) decays.grows = grows;
  pair_at(decays.from_start, t) = grows ? both(1) : before * from_slice_start;
  pair_at(decays.to_end, t) = after * step * to_slice_end;
  if (grows) pair_at(decays.step, t) = step, pair_at(decays.to_end, t) = fast_exp2(own);
}

// Warp `number` of a warpgroup makes the decays of that unit, and reads its next chunk ahead. In a
// summary pass, which has little else to wait for, the other warps take TURNS with it.
struct DecayMaker {
  static constexpr int TURNS = SUMMARY ? WARPS / Policy::UNITS : 1;
  static constexpr int AHEAD = 3;  // how many chunks further it asks L2 for
  const Work& work;
  const Layer& layer = work.layer;
  const int warp = uniform(warp_rank()), number = TURNS > 1 ? warp % Policy::UNITS : warp;
  const int h = work.unit(lesser(number, Policy::UNITS - 1)).head;
  const Head head = layer.head(h);
  const Types::dt* const first_dt = layer.dt.at(work.batch, 0, h);
  const Types::log_decay* const first_log_decay = layer.log_decay.at(work.batch, 0, h);
  int fetched = -1;  // the start of the chunk whose entries these are
  Types::dt dt[2];
  Types::log_decay log_decay[2];

  DEVICE void fetch(int start) {
    fetched = start;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const u32 time = lesser(start + 2 * lane_id() + i, int(layer.length) - 1);
      const u32 later = lesser(int(time) + AHEAD * TURNS * TILE, int(layer.length) - 1);
      dt[i] = first_dt[time * layer.dt.stride[1]];
      prefetch(first_dt + later * layer.dt.stride[1]);
      if constexpr (GIVEN<Types::log_decay>) {
        log_decay[i] = first_log_decay[time * layer.log_decay.stride[1]];
        prefetch(first_log_decay + later * layer.log_decay.stride[1]);
      }
    }
  }

  // Tokens past the chunk's count neither decay the state nor add to it.
  DEVICE Token token(Chunk chunk, int i) const {
    const Token token = layer.token(head, cast<float>(dt[i]), cast<float>(log_decay[i]));
    return 2 * lane_id() + i < chunk.count ? token : Token{};
  }

#if !MAPPED
  // Writes them into a stage whose entries are in.
  DEVICE void make(Stage& stage, Chunk chunk) const {
    if (warp >= work.units) return;
    const Entries& entries = stage.entries[warp];
    const auto token = [&](int t) {
      const int time = chunk.start + t;
      const float dt = entries.dt.get(t, layer.dt.at(work.batch, time, h));
      const float log_decay = entries.log_decay.get(t, layer.log_decay.at(work.batch, time, h));
      const Token token = layer.token(head, dt, log_decay);
      return t < chunk.count ? token : Token{};
    };
    write_decays(stage.decays[warp], token(2 * lane_id()), token(2 * lane_id() + 1));
  }
#endif

  // Writes them into the pipeline's stage, once that is empty.
  DEVICE void make(const Stages& pipeline, Chunk chunk) {
    if (number >= work.units) return;
    if (u32(chunk.start) / TILE % TURNS != warp / Policy::UNITS) return;
    if (fetched != chunk.start) fetch(chunk.start);
    const Token first = token(chunk, 0), second = token(chunk, 1);
    fetch(chunk.start + TURNS * TILE);
    write_decays(pipeline.await_empty().decays[number], first, second);
  }
};
