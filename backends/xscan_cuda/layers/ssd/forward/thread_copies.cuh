// The producer's copies, by all of its threads: for any layout and type, and on any GPU.
#pragma once
#include "layers/ssd/forward/gate.cuh"

// Two tiles of halves fit in the producer's registers at once, but only one of floats.
template <class First, class Second>
DEVICE void copy_two(First first, Buffer& first_target, Second second, Buffer& second_target) {
  first.begin_copy();
  if constexpr (PARTS == 1) second.begin_copy();
  first.end_copy(first_target);
  if constexpr (PARTS > 1) second.begin_copy();
  second.end_copy(second_target);
}

struct Copies {
  static constexpr int ARRIVALS = 2 * WARPGROUP;  // of the producer, at each barrier
  const Parameters& parameters;
  const Layer& layer = parameters.layer;
  const Round& round = parameters.round;

  // A unit's columns of x, y or z.
  template <class Layout, class T>
  static DEVICE auto of_unit(const Work& work, const Array<T>& array, Chunk chunk, int number) {
    const Unit unit = work.unit(number);
    return tile_at<Layout>(array, {work.place(chunk, unit), unit.rows});
  }

  // A panel of B or C.
  template <class Layout, class T>
  DEVICE auto of_panel(const Work& work, const Array<T>& array, Chunk chunk, int panel) const {
    const Place place{work.batch, chunk, work.group, round.column(panel)};
    return tile_at<Layout>(array, {place, round.columns(panel)});
  }

  template <class Layout, class T>
  static DEVICE void load_units(const Work& work, Buffer* matrices, const Array<T>& array,
                                Chunk chunk) {
    const auto tile = [&](int number) { return of_unit<Layout>(work, array, chunk, number); };
    if (Policy::UNITS == 2 && PARTS == 1 && work.units == 2) {
      copy_two(tile(0), matrices[0], tile(1), matrices[Policy::UNITS - 1]);
    } else {
#pragma unroll 1
      for (int number = 0; number < (PARTS == 1 ? 1 : work.units); ++number)
        tile(number).copy_to(matrices[number]);
    }
  }

  DEVICE void load_entries(const Work& work, Stage& stage, Chunk chunk) const {
    const int number = thread_rank() / TILE, t = thread_rank() % TILE, time = chunk.start + t;
    if (number >= work.units || t >= chunk.count) return;
    const int h = work.unit(number).head;
    stage.entries[number].dt.begin_copy(t, layer.dt.at(work.batch, time, h));
    stage.entries[number].log_decay.begin_copy(t, layer.log_decay.at(work.batch, time, h));
  }

  DEVICE void load_B_and_C(const Work& work, Stage& stage, Chunk chunk) const {
    if constexpr (STAGED_ENTRIES) load_entries(work, stage, chunk);
#pragma unroll (PARTS == 1 ? PANELS : 1)  // Splitting floats takes much code.
    for (int panel = 0; panel < PANELS; ++panel) {
      auto B = of_panel<Layouts::B>(work, layer.B, chunk, panel);
#if SUMMARY
      B.copy_to(stage.B[panel]);
#else
      auto C = of_panel<Layouts::C>(work, layer.C, chunk, panel);
      copy_two(B, stage.B[panel], C, stage.C[panel]);
#endif
    }
    arrive_with_copies(stage.loaded);
#if STAGED_GATE
    load_units<Layouts::z>(work, stage.z, layer.z, chunk);
#endif
  }

  DEVICE void load_x(const Work& work, Stage& stage, Chunk chunk) const {
    load_units<Layouts::x>(work, stage.x, layer.x, chunk);
    arrive_with_copies(stage.full);
  }

  // Asks L2 for those operands of the next chunk that the producer will have to wait for.
  DEVICE void look_ahead(const Work& work, Chunk chunk) const {
    const int start = chunk.start + chunk.count;
    const Chunk next{start, lesser(work.end.time - start, TILE)};
#pragma unroll
    for (int number = 0; number < Policy::UNITS; ++number)
      of_unit<Layouts::x>(work, layer.x, next, number).prepare_copy();
    if (!SUMMARY && !GATE_PASS && !round.is_first())
      of_unit<Layouts::y>(work, layer.y, chunk, 0).prepare_copy();
#pragma unroll
    for (int panel = 0; panel < PANELS && PARTS > 1; ++panel) {
      of_panel<Layouts::B>(work, layer.B, next, panel).prepare_copy();
      if constexpr (!SUMMARY) of_panel<Layouts::C>(work, layer.C, next, panel).prepare_copy();
    }
  }

  DEVICE void begin_stores(Stage&, const Target*) const {}

  // A block has one share, so only the chunk differs from one stage to the next.
  DEVICE void end_stores(const Work& work, Stage& stage, const Target* targets) const {
#if !GATE_PASS && !SUMMARY
#pragma unroll
    for (int number = 0; number < Policy::UNITS; ++number) {
      if (number > 0 && number == work.units) break;
      auto y = of_unit<Layouts::y>(work, layer.y, targets[0].place.chunk, number);
      y.copy_from(stage.x[number], !round.is_first());
    }
#endif
    // Tiles of halves are drained and filled in the same pieces, each by one thread.
    if constexpr (PARTS > 1) sync_threads(PRODUCER_BARRIER, WARPGROUP);
    else __syncwarp();
  }
};
