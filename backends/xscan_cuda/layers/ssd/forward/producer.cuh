// The producer: brings each chunk's operands into shared memory, and takes its y out.
#pragma once
#include "layers/ssd/forward/stage.cuh"

// Two tiles of halves fit in the producer's registers at once, but only one of floats.
template <class First, class Second>
DEVICE void copy_two(First first, Buffer& first_target, Second second, Buffer& second_target) {
  first.begin_copy();
  if constexpr (PARTS == 1) second.begin_copy();
  first.end_copy(first_target);
  if constexpr (PARTS > 1) second.begin_copy();
  second.end_copy(second_target);
}

struct Producer {
  template <class T, class Layout> using Source = GlobalTile<T, Layout, PARTS>;
  const Work& work;
  const Layer& layer = work.layer;

  // A unit's columns of x, y or z.
  template <class Layout, class T>
  DEVICE auto of_unit(const Array<T>& array, Chunk chunk, int number) const {
    const Unit unit = work.unit(number);
    return Source<T, Layout>(array, work.batch, chunk, unit.head, unit.first_row, unit.rows);
  }

  // A panel of B or C.
  template <class Layout, class T>
  DEVICE auto of_panel(const Array<T>& array, Chunk chunk, int panel) const {
    const int column = work.round.column(panel), columns = work.round.columns(panel);
    return Source<T, Layout>(array, work.batch, chunk, work.group, column, columns);
  }

  DEVICE void load_B_and_C(Stage& stage, Chunk chunk) const {
#pragma unroll (PARTS == 1 ? PANELS : 1)  // Splitting floats takes much code.
    for (int panel = 0; panel < PANELS; ++panel) {
      auto B = of_panel<Layouts::B>(layer.B, chunk, panel);
#if SUMMARY
      B.copy_to(stage.B[panel]);
#else
      copy_two(B, stage.B[panel], of_panel<Layouts::C>(layer.C, chunk, panel), stage.C[panel]);
#endif
    }
  }

  template <class Layout, class T>
  DEVICE void load_units(Buffer* matrices, const Array<T>& array, Chunk chunk) const {
    const auto tile = [&](int number) { return of_unit<Layout>(array, chunk, number); };
    if (Policy::UNITS == 2 && PARTS == 1 && work.units == 2) {
      copy_two(tile(0), matrices[0], tile(1), matrices[Policy::UNITS - 1]);
    } else {
#pragma unroll 1
      for (int number = 0; number < (PARTS == 1 ? 1 : work.units); ++number)
        tile(number).copy_to(matrices[number]);
    }
  }

  DEVICE void load_entries(Stage& stage, Chunk chunk) const {
    const int number = thread_rank() / TILE, t = thread_rank() % TILE, time = chunk.start + t;
    if (number >= work.units || t >= chunk.count) return;
    const int h = work.unit(number).head;
    stage.entries[number].dt.begin_copy(t, layer.dt.at(work.batch, time, h));
    stage.entries[number].log_decay.begin_copy(t, layer.log_decay.at(work.batch, time, h));
  }

  // Asks L2 for those operands of the next chunk that the producer will have to wait for.
  DEVICE void look_ahead(Chunk chunk) const {
    const int start = chunk.start + chunk.count;
    const Chunk next{start, lesser(work.end.time - start, TILE)};
#pragma unroll
    for (int number = 0; number < Policy::UNITS; ++number)
      of_unit<Layouts::x>(layer.x, next, number).prepare_copy();
    if (!SUMMARY && !work.round.is_first()) of_unit<Layouts::y>(layer.y, chunk, 0).prepare_copy();
#pragma unroll
    for (int panel = 0; panel < PANELS && PARTS > 1; ++panel) {
      of_panel<Layouts::B>(layer.B, next, panel).prepare_copy();
      if constexpr (!SUMMARY) of_panel<Layouts::C>(layer.C, next, panel).prepare_copy();
    }
  }

  // Writes out the y that has been left in place of x.
  DEVICE void drain(Stage& stage) const {
    if constexpr (SUMMARY) return;
    const Chunk chunk = stage.chunk[warp_rank()];
#pragma unroll
    for (int number = 0; number < Policy::UNITS; ++number) {
      if (number > 0 && number == work.units) break;
      auto y = of_unit<Layouts::y>(layer.y, chunk, number);
      y.copy_from(stage.x[number], !work.round.is_first());
    }
    // Tiles of halves are drained and filled in the same pieces, each by one thread.
    if constexpr (PARTS > 1) sync_threads(PRODUCER_BARRIER, WARPGROUP);
    else __syncwarp();
  }

  // At first each stage holds an empty chunk.
  DEVICE void run() const {
    Stages pipeline;
    work.each_chunk([&](Chunk chunk) {
      Stage& stage = pipeline.await_empty();
      load_entries(stage, chunk);
      load_B_and_C(stage, chunk);
      arrive_with_copies(stage.loaded);
#if STAGED_GATE
      load_units<Layouts::z>(stage.z, layer.z, chunk);
#endif
      drain(stage);
      load_units<Layouts::x>(stage.x, layer.x, chunk);
      if (lane_id() == 0) stage.chunk[warp_rank()] = chunk;
      arrive_with_copies(stage.full);
      look_ahead(chunk);
      pipeline.advance();
    });
#pragma unroll 1
    for (int left = Policy::STAGES; left > 0; --left, pipeline.advance())
      drain(pipeline.await_empty());
  }
};
