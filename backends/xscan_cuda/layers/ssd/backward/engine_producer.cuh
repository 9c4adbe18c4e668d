// The producer that uses the copy engine. One of its warps moves the tiles, and one records.
#pragma once
#include "layers/ssd/backward/engine_copies.cuh"
#include "layers/ssd/backward/neighbour.cuh"
#include "layers/ssd/backward/recorder.cuh"

struct Producer {
  const Work& work;
  const Backward& pass = work.pass;

  // These share their schedulers with the warps of `InputGradients` that have the least to do.
  static constexpr int TILES_WARP = 2, RECORD_WARP = 3;

  DEVICE Place rows(Chunk chunk, Unit unit) const {
    return {work.batch, chunk, unit.head, unit.first_row};
  }

  DEVICE Place saved(bool forward, Unit unit, int panel) const {
    return checkpoint(work.saved[forward] ? work.number / 2 : -1, forward, unit, panel);
  }

  template <bool WAY> DEVICE void request_columns(Buffer (&panels)[PANELS], Chunk chunk) const {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      const Place place{work.batch, chunk, work.group, pass.round.column(panel)};
      column_map<WAY>(pass).load(panels[panel], place, shared().stages[0].loaded);
    }
  }

  // All but the neighbour's rows, whose place dx may still be in.
  DEVICE void request(Stage& stage, Unit unit) const {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      pass.saved.load(stage.adjoint[panel], saved(false, unit, panel), stage.loaded);
      pass.saved.load(stage.state[panel], saved(true, unit, panel), stage.loaded);
    }
    pass.x.load(stage.x, rows(work.chunk, unit), stage.full);
    pass.dy.load(stage.dy, rows(work.chunk, unit), stage.full);
  }

  DEVICE void move_tiles() const {
    constexpr int STAGES = Policy::STAGES;
    if (is_elected()) {
      request_columns<true>(shared().B, work.chunk);
      request_columns<false>(shared().C, work.chunk);
      if (work.forward()) request_columns<true>(shared().neighbour, work.neighbour);
      else request_columns<false>(shared().neighbour, work.neighbour);
    }
    Stages pipeline;
#pragma unroll 1
    for (u32 next = 0; next < work.units + STAGES; ++next, pipeline.advance()) {
      Stage& stage = pipeline.await_empty();
      if (!is_elected()) continue;
      if (next >= STAGES) {
        const Place place = rows(work.chunk, work.unit(next - STAGES));
        pass.dx.store(stage.neighbour, place, !pass.round.is_first());
        commit_stores();
      }
      if (next < work.units) request(stage, work.unit(next));
      await_committed_stores();
      if (next >= work.units) continue;
      const Place place = rows(work.neighbour, work.unit(next));
      if (work.forward()) pass.x.load(stage.neighbour, place, stage.loaded);
      else pass.dy.load(stage.neighbour, place, stage.loaded);
      stage.loaded.arrive();
    }
  }

  DEVICE void record() const {
    constexpr int STAGES = Policy::STAGES;
    Stages pipeline;
#pragma unroll 1
    for (u32 next = 0; next < work.units + STAGES; ++next, pipeline.advance()) {
      Stage& stage = pipeline.await_empty();
      Recorder recorder{work};
      if (next >= STAGES) recorder.gather(stage);
      if (next < work.units && is_elected()) {
        const int head = work.unit(next).head;
        load_struct(stage.steps, pass.record(work.number, head).steps, stage.loaded);
        load_struct(stage.weights, pass.record(work.number ^ 1, head).weights[work.forward()],
                    stage.loaded);
      }
      if (next < work.units) stage.loaded.arrive();
      if (next >= STAGES) recorder.finish(work.unit(next - STAGES));
    }
  }

  DEVICE void run() const {
    const int warp = uniform(warp_rank());
    if (warp == TILES_WARP) move_tiles();
    if (warp == RECORD_WARP) record();
  }
};
