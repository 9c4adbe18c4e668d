// The producer: brings each chunk's operands into shared memory, and takes its y out.
#pragma once
#include "layers/activations.cuh"
#include "layers/delta_rule/chunked/copies.cuh"

struct Producer {
  const Work& work;
  const Layer& layer = work.layer;
  const Copies copies{work.parameters};
  const int warp = uniform(warp_rank());

  // Calls `visit(number, place)` for each of the block's units.
  template <class Visit> DEVICE void each_unit(int batch, Chunk chunk, Visit visit) const {
#pragma unroll
    for (int number = 0; number < Policy::UNITS; ++number)
      if (number < work.units())
        visit(number, Place{batch, chunk, work.mine.head, (work.mine.first_unit + number) * TILE});
  }

  DEVICE auto decays(int batch, Chunk chunk, int panel) const {
    const Place place{batch, chunk, work.mine.head, panel * TILE};
    return global_tile<Layouts::log_decay>(layer.log_decay, place, KEY_SIZE);
  }

  DEVICE void load_decays(Stage& stage, int batch, Chunk chunk) const {
#pragma unroll 1
    for (int panel = 0; panel < PANELS; ++panel) {
      auto source = decays(batch, chunk, panel);
      source.fetch();
#pragma unroll
      for (int j = 0; j < PIECES; ++j) {
        PackedPiece piece;
#pragma unroll
        for (int i = 0; i < PIECE / 2; ++i) {
          const Pair pair = DECAY_SCALE * LOG2_E * pair_of(source.fetched(j), 2 * i);
          piece.item[i] = pack_saturated<float16>(pair.first, pair.second);
        }
        shared_at<PackedPiece>(stage.decays(panel).piece_address(0, j)) = piece;
      }
    }
  }

  // Two tokens' entries of a (batch, time, head) array, for each lane of one warp. The producer
  // waits for them, so it asks L2 for those of the next chunk.
  template <class T> DEVICE Pair entries(const Array<T>& array, int batch, Chunk chunk) const {
    const int t = 2 * lane_id();
    const T* const first = array.at(batch, chunk.start + t, work.mine.head);
    const auto entry = [&](int i) {
      const int ahead = i + DIRECTION * TILE;
      if (GIVEN<T> && u32(chunk.start + t + ahead) < u32(layer.sequences.length))
        prefetch(first + ahead * array.stride[1]);
      return GIVEN<T> && t + i < chunk.count ? cast<float>(first[i * array.stride[1]]) : 0;
    };
    return {entry(0), entry(1)};
  }

  static DEVICE Pair cumsum(Pair log_decay) {
    const Pair own{log2_decay(log_decay.first), log2_decay(log_decay.second)};
    const float first = exclusive_sum(total(own)) + own.first;
    return {first, first + own.second};
  }

  // Starts or ends the store of the y that has been left in a stage. At first its chunk is empty.
  template <bool ENDS> DEVICE void store_y(Stage& stage) const {
#if MAKES_Y
    const auto origin = stage.origin[warp];
    copies.of(origin.chunk, [&](const auto& way) {
      each_unit(origin.batch, origin.chunk, [&](int number, Place place) {
        if constexpr (ENDS) way.end_store(stage.values[number], place);
        else way.begin_store(stage.values[number], place);
      });
    });
    __syncwarp();
#endif
  }

  DEVICE void run() const {
    Stages pipeline;
    work.each_chunk([&](int batch, Chunk chunk) {
      Pair mine;
      if (warp == 0) mine = entries(layer.beta, batch, chunk);
      if (warp == 1 && !BY_CHANNEL) mine = entries(layer.log_decay, batch, chunk);
      if constexpr (BY_CHANNEL)
        for (int panel = 0; panel < PANELS; ++panel) decays(batch, chunk, panel).prepare_copy();
      Stage& stage = pipeline.await_empty();
      store_y<false>(stage);
      copies.of(chunk, [&](const auto& way) {
#pragma unroll (Layouts::k::ALIGNED && Layouts::q::ALIGNED ? PANELS : 1)
        for (int panel = 0; panel < PANELS; ++panel)
          way.load_panel(stage, panel, {batch, chunk, work.mine.group, panel * TILE});
      });
      if (warp == 0) pair_at(stage.beta, 2 * lane_id()) = mine;
      if (warp == 1 && !BY_CHANNEL) pair_at(stage.cumsum, 2 * lane_id()) = cumsum(mine);
      if constexpr (BY_CHANNEL) load_decays(stage, batch, chunk);
      copies.arrive(stage.loaded);
      store_y<true>(stage);
      copies.hand_over(stage.origin[warp].chunk, chunk);
      copies.of(chunk, [&](const auto& way) {
        each_unit(batch, chunk,
                  [&](int number, Place place) { way.load_values(stage, number, place); });
      });
      if constexpr (MAPPED && PACKED) __syncwarp();
      if (lane_id() == 0) stage.origin[warp] = {batch, chunk};
      copies.arrive(stage.full);
      __syncwarp();
      pipeline.advance();
    });
#pragma unroll 1
    for (int left = MAKES_Y * Policy::STAGES; left > 0; --left, pipeline.advance()) {
      Stage& stage = pipeline.await_empty();
      store_y<false>(stage), store_y<true>(stage);
    }
  }
};
