// The producer whose own threads copy. It is the `Neighbour` and the `Recorder` too.
#pragma once
#include "layers/ssd/backward/neighbour.cuh"
#include "layers/ssd/backward/recorder.cuh"
#include "layers/ssd/backward/thread_copies.cuh"

// LIKE is as for `Neighbour`.
template <bool LIKE> struct Producer {
  const Work& work;
  const Backward& pass = work.pass;
  const int warp = uniform(warp_rank());
  const RowSource<true> x = row_source<true>(pass, true, work.batch, work.chunk.start, 0, 0);
  const RowSource<false> dy = row_source<false>(pass, false, work.batch, work.chunk.start, 0, 0);
  const RowSource<LIKE> neighbour =
      row_source<LIKE>(pass, work.forward(), work.batch, work.neighbour.start, 0, 0);

  // One warp alone reads a stage's old steps and asks for its new ones, so needs no barrier.
  static constexpr int RECORD_WARP = 3, WEIGHTS_WARP = 2;

  template <bool WAY>
  DEVICE void request_columns(Buffer (&panels)[PANELS], Chunk chunk, bool forward = WAY) const {
    const auto source = column_source<WAY>(pass, forward, work.batch, work.group, 0);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      source.at(chunk, 0, panel * TILE, pass.round.columns(panel)).copy_to(panels[panel]);
  }

  // Those of a unit past the last have no rows.
  template <class Source> DEVICE auto rows_of(const Source& source, Chunk chunk, u32 number) const {
    const auto [head, first_row, rows] = work.unit(number);
    return source.at({0, chunk.count}, head, first_row, number < work.units ? rows : 0);
  }

  DEVICE void request_saved(Stage& stage, u32 number) const {
    const auto* saved = checkpoint(pass, work.number / 2, work.first_unit + number, false);
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      saved[panel].copy_to(stage.adjoint[panel], work.saved[0]);
      saved[PANELS + panel].copy_to(stage.state[panel], work.saved[1]);
    }
    const int head = work.unit(number).head;
    if (warp == RECORD_WARP) copy_struct(stage.steps, pass.record(work.number, head).steps);
    if (warp == WEIGHTS_WARP)
      copy_struct(stage.weights, pass.record(work.number ^ 1, head).weights[work.forward()]);
  }

  // Asks L2 for a unit whose copies will be waited for, since there is no stage to spare.
  DEVICE void prepare(u32 number) const {
    rows_of(neighbour, work.neighbour, number).prepare_copy();
    if (!pass.round.is_first()) {
      const auto [head, first_row, rows] = work.unit(number);
      typedef GlobalTile<Types::dx, Layouts::dx, PARTS> Target;
      Target(pass.layer.dx, work.batch, work.chunk, head, first_row, rows).prepare_copy();
    }
    const u8* saved = checkpoint(pass, work.number / 2, work.first_unit + number, false)->bytes;
    for (int at = 128 * thread_rank(); at < 2 * sizeof(Buffer[PANELS]); at += 128 * WARPGROUP)
      prefetch(saved + at);
  }

  // With three stages, one is being filled, one prepared and one used.
  DEVICE void run() const {
    constexpr int STAGES = Policy::STAGES, AHEAD = STAGES > 2;
    request_columns<true>(shared().B, work.chunk);
    request_columns<false>(shared().C, work.chunk);
    request_columns<LIKE>(shared().neighbour, work.neighbour, work.forward());
    Stages filling, preparing;
#pragma unroll 1
    for (u32 next = 0; next < work.units + STAGES; ++next, filling.advance()) {
      auto x_tile = rows_of(x, work.chunk, next);
      auto dy_tile = rows_of(dy, work.chunk, next);
      auto neighbour_tile = rows_of(neighbour, work.neighbour, next);
      x_tile.begin_copy(), dy_tile.begin_copy();
      Stage& stage = filling.await_empty();
      const bool records = next >= STAGES && warp == RECORD_WARP;
      Recorder recorder{work};
      if (records) recorder.gather(stage);
      if (next < work.units) {
        request_saved(stage, next);
        x_tile.end_copy(stage.x);
        neighbour_tile.begin_copy();
        dy_tile.end_copy(stage.dy);
        neighbour_tile.end_copy(stage.neighbour);
      }
      commit_copies();
      if (next - AHEAD < work.units) {
        await_copies<AHEAD>();
        if (next == AHEAD) publish_tiles();
        sync_threads(PRODUCER_BARRIER, WARPGROUP);
        Neighbour<LIKE>::pass(preparing.stage(), work.forward());
        preparing.advance();
        if (!AHEAD && next + 1 < work.units) prepare(next + 1);
      }
      if (records) recorder.finish(work.unit(next - STAGES));
    }
  }
};
