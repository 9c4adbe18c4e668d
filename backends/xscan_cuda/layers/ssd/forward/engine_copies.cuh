// The producer's copies, by the copy engine. One thread asks for them all.
#pragma once
#include "layers/ssd/forward/gate.cuh"

struct Copies {
  static constexpr int ARRIVALS = WARPGROUP;  // of the producer, at each barrier
  const Parameters& maps;
  const int warp = uniform(warp_rank());

  // The first warps make the decays.
  DEVICE bool asks() const { return warp == 2 && is_elected(); }

  static DEVICE Place of_panel(const Work& work, Chunk chunk, int panel) {
    return {work.batch, chunk, work.group, work.round.column(panel)};
  }

  DEVICE void load_B_and_C(const Work& work, Stage& stage, Chunk chunk) const {
    if (asks()) {
#pragma unroll
      for (int panel = 0; panel < PANELS; ++panel) {
        maps.B.load(stage.B[panel], of_panel(work, chunk, panel), stage.loaded);
#if !SUMMARY
        maps.C.load(stage.C[panel], of_panel(work, chunk, panel), stage.loaded);
#endif
      }
    }
    stage.loaded.arrive();
  }

  DEVICE void load_x(const Work& work, Stage& stage, Chunk chunk) const {
    if (asks()) {
      if constexpr (GATE_PASS) publish_tiles();  // y has been in the place of x.
#pragma unroll
      for (int number = 0; number < Policy::UNITS; ++number) {
        if (number == work.units) break;
        const Place place = work.place(chunk, work.unit(number));
        maps.x.load(stage.x[number], place, stage.full);
#if STAGED_GATE
        maps.z.load(stage.z[number], place, stage.full);
#endif
      }
    }
    stage.full.arrive();
  }

  DEVICE void look_ahead(const Work&, Chunk) const {}

  DEVICE void begin_stores(Stage& stage, const Target* targets) const {
#if !GATE_PASS && !SUMMARY
    if (!asks()) return;
    publish_tiles();  // Here, since in their writers it would await a final state's stores.
#pragma unroll
    for (int number = 0; number < Policy::UNITS; ++number)
      if (targets[number].rows) maps.y.store(stage.x[number], targets[number].place);
    commit_stores();
#endif
  }

  DEVICE void end_stores(const Work&, Stage&, const Target*) const {
    if (asks()) await_committed_stores();
  }
};
