// Turns dt into decays, and B and C into each unit's mixing matrix,
//
//   mixing[t][s] = (C[t] . B[s]) * step[s] * (the decay after s, up to t)   if s <= t, else 0.
//
// The products C[t] . B[s] are the same for every head of a group, so they are made once.
//
// The decay between tokens of different slices is a product: to the end of the first slice, over
// the slices between, and on to t. Each factor is a real decay, so none overflows on its own. Only
// within a slice does each entry need an exponential, of a difference of running sums.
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

// Writes the rows of one mixing matrix that belong to warp OWN, up to the diagonal.
template <int OWN> DEVICE void mix(Buffer& matrix, const Accumulator& products, Decays& decays) {
  Operand mixing;
  float reach[2];  // for each of this thread's rows, the decay since the end of slice `k`
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int t = pair_row(i, OWN), s = pair_column(OWN, i);
    Pair gap = both(decays.cumsum[t]) - pair_at(decays.cumsum, s);
    if constexpr (PARTS > 1)
      gap = gap + (both(decays.cumsum_rest[t]) - pair_at(decays.cumsum_rest, s));
    Pair pair = products.get(OWN, i) * fast_exp2(gap);
    if constexpr (!STEP_IN_X) pair = pair * pair_at(decays.step, s);
    if (i == 0 || i == 3) pair = {s <= t ? pair.first : 0, s < t ? pair.second : 0};
    mixing.set(OWN, i, i == 2 ? Pair{} : pair);
    if (i < 2) reach[i] = fast_exp2(decays.cumsum[t]);
  }
#pragma unroll
  for (int k = OWN - 1; k >= 0; --k) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Pair decay = reach[i % 2] * pair_at(decays.to_slice_end, pair_column(k, i));
      mixing.set(k, i, products.get(k, i) * decay);
    }
    for (float& row : reach) row *= decays.over_slice[k];
  }
#pragma unroll
  for (int k = 0; k <= OWN; ++k) matrix.tile().store(k, mixing);
}

struct IntraChunk {
  const Work& work;
  const Layer& layer = work.layer;

  // Tokens past the chunk's count neither decay the state nor add to it.
  DEVICE Token token(const Entries& entries, Head head, int h, Chunk chunk, int t) const {
    const int time = chunk.start + t;
    const float dt = entries.dt.get(t, layer.dt.at(work.batch, time, h));
    const float log_decay = entries.log_decay.get(t, layer.log_decay.at(work.batch, time, h));
    const Token token = layer.token(head, dt, log_decay);
    return t < chunk.count ? token : Token{};
  }

#if !SUMMARY
  // What lies above the diagonal is written once, here.
  static DEVICE void clear_mixing() {
    for (Stages pipeline; pipeline.phase == 0; pipeline.advance())
      for (Buffer& matrix : pipeline.stage().mixing)
#pragma unroll
        for (int k = 1; k < SLICES; ++k) matrix.tile().store(k, {});
  }

  // Each warp has its own number of slices, and its own unrolled code.
  template <int OWN = 0>
  DEVICE void mix_units(Stage& stage, const Accumulator& products, int warp) const {
    if (warp == OWN || OWN == SLICES - 1) {
#pragma unroll 1
      for (int number = 0; number < work.units; ++number)
        mix<OWN>(stage.mixing[number], products, stage.decays[number]);
    } else if constexpr (OWN < SLICES - 1) {
      mix_units<OWN + 1>(stage, products, warp);
    }
  }

  DEVICE void mix_chunk(Stage& stage, int warp) const {
    Accumulator products;
    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      multiply(products, stage.C[panel].tile<Layouts::C::BY_TIME>(),
               stage.B[panel].tile<Layouts::B::BY_TIME>(), panel > 0);
    commit_products();
    sync_threads(INTRA_CHUNK_BARRIER, WARPGROUP);  // The decays are written.
    await_products(products);
    mix_units(stage, products, warp);
    publish_tiles();
  }
#endif

  // Warp `number` makes the decays of that unit, since the first warps have the least to mix.
  DEVICE void run() const {
    const int warp = uniform(warp_rank());
    const int h = work.unit(lesser(warp, Policy::UNITS - 1)).head;
    const Head head = layer.head(h);
    Stages pipeline;
#if !SUMMARY
    clear_mixing();
#endif
    work.each_chunk([&](Chunk chunk) {
      Stage& stage = pipeline.stage();
      stage.loaded.await(pipeline.phase);
      publish_tiles();
      if (warp < work.units) {
        const Entries& entries = stage.entries[warp];
        write_decays(stage.decays[warp], token(entries, head, h, chunk, 2 * lane_id()),
                     token(entries, head, h, chunk, 2 * lane_id() + 1));
      }
#if !SUMMARY
      mix_chunk(stage, warp);
#endif
      stage.full.arrive();
      pipeline.advance();
    });
  }
};
