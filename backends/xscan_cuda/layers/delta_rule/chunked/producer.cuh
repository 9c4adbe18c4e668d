// The producer: brings each chunk's operands into shared memory, and takes its y out.
#pragma once
#include "layers/activations.cuh"
#include "layers/delta_rule/chunked/stage.cuh"

struct Producer {
  const Work& work;
  const Layer& layer = work.layer;

  // The columns of an array that start at tile `number`, of `size` in all.
  template <class Layout, class T>
  static DEVICE auto tile(const Array<T>& array, int batch, Chunk chunk, int head, int number,
                          int size) {
    return GlobalTile<T, Layout>(array, batch, chunk, head, number * TILE,
                                 lesser(size - number * TILE, TILE));
  }

  template <class Layout, class T>
  DEVICE auto of_unit(const Array<T>& array, int batch, Chunk chunk, int number) const {
    return tile<Layout>(array, batch, chunk, work.mine.head, work.mine.first_unit + number, VALUE_SIZE);
  }

  DEVICE auto decays(int batch, Chunk chunk, int panel) const {
    return tile<Layouts::log_decay>(layer.log_decay, batch, chunk, work.mine.head, panel, KEY_SIZE);
  }

  DEVICE void load_keys(Stage& stage, int batch, Chunk chunk) const {
#pragma unroll (Layouts::k::ALIGNED && Layouts::q::ALIGNED ? PANELS : 1)
    for (int panel = 0; panel < PANELS; ++panel) {
      tile<Layouts::k>(layer.k, batch, chunk, work.mine.group, panel, KEY_SIZE).copy_to(stage.keys(panel));
      if constexpr (NEEDS_QUERIES)
        tile<Layouts::q>(layer.q, batch, chunk, work.mine.group, panel, KEY_SIZE)
            .copy_to(stage.queries(panel));
    }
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
    const auto entry = [&](int t) {
      const int time = chunk.start + t, next = time + DIRECTION * TILE;
      if (GIVEN<T> && u32(next) < layer.sequences.length) prefetch(array.at(batch, next, work.mine.head));
      return t < chunk.count ? array.template get<float>(batch, time, work.mine.head) : 0;
    };
    return {entry(2 * lane_id()), entry(2 * lane_id() + 1)};
  }

  static DEVICE Pair cumsum(Pair log_decay) {
    const Pair own{log2_decay(log_decay.first), log2_decay(log_decay.second)};
    const float first = exclusive_sum(total(own)) + own.first;
    return {first, first + own.second};
  }

  DEVICE void load_values(Stage& stage, int batch, Chunk chunk) const {
#pragma unroll
    for (int number = 0; number < Policy::UNITS; ++number) {
      if (number == work.units()) break;
      Buffer& values = stage.values[number];
      if constexpr (REVERSE) of_unit<Layouts::values>(layer.dy, batch, chunk, number).copy_to(values);
      else of_unit<Layouts::values>(layer.v, batch, chunk, number).copy_to(values);
    }
  }

  // Writes out the y that has been left in place of v. A thread drains the pieces that it fills.
  DEVICE void drain(Stage& stage) const {
#if MAKES_Y
    const auto origin = stage.origin[warp_rank()];
#pragma unroll
    for (int number = 0; number < Policy::UNITS; ++number) {
      if (number == work.units()) break;
      of_unit<Layouts::y>(layer.y, origin.batch, origin.chunk, number)
          .copy_from(stage.values[number], false);
    }
    __syncwarp();
#endif
  }

  // At first each stage holds an empty chunk.
  DEVICE void run() const {
    const int warp = uniform(warp_rank());
    Stages pipeline;
    work.each_chunk([&](int batch, Chunk chunk) {
      Pair mine;
      if (warp == 0) mine = entries(layer.beta, batch, chunk);
      if (warp == 1 && !BY_CHANNEL) mine = entries(layer.log_decay, batch, chunk);
      if constexpr (BY_CHANNEL)
        for (int panel = 0; panel < PANELS; ++panel) decays(batch, chunk, panel).prepare_copy();
      Stage& stage = pipeline.await_empty();
      load_keys(stage, batch, chunk);
      if (warp == 0) pair_at(stage.beta, 2 * lane_id()) = mine;
      if (warp == 1 && !BY_CHANNEL) pair_at(stage.cumsum, 2 * lane_id()) = cumsum(mine);
      if constexpr (BY_CHANNEL) load_decays(stage, batch, chunk);
      arrive_with_copies(stage.loaded);
      drain(stage);
      load_values(stage, batch, chunk);
      if (lane_id() == 0) stage.origin[warp] = {batch, chunk};
      arrive_with_copies(stage.full);
      pipeline.advance();
    });
#pragma unroll 1
    for (int left = Policy::STAGES; left > 0; --left, pipeline.advance())
      drain(pipeline.await_empty());
  }
};
