// The producer: brings each chunk's operands into shared memory, and takes its y out.
#pragma once
#include "layers/ssd/forward/decays.cuh"
#include "layers/ssd/forward/gate.cuh"

#if MAPPED
#include "layers/ssd/forward/engine_copies.cuh"
#else
#include "layers/ssd/forward/thread_copies.cuh"
#endif

struct Producer {
  // Whether an emptied stage has a y in place of x. At first its targets have no rows.
  static constexpr bool DRAINS = !SUMMARY && !GATE_PASS;
  const Parameters& parameters;
  const Copies copies{parameters};

  DEVICE Target* targets(Stage& stage) const { return stage.targets[warp_rank()]; }

  DEVICE void run(const Shares& shares) const {
    Stages pipeline;
    if (DRAINS && lane_id() < Policy::STAGES * Policy::UNITS)
      targets(Stages{lane_id() / Policy::UNITS}.stage())[lane_id() % Policy::UNITS] = {};
    __syncwarp();
    shares.each([&](const Work& work) {
      DecayMaker decays{work};
      work.each_chunk([&](Chunk chunk) {
        if constexpr (PRODUCER_MAKES_DECAYS) decays.make(pipeline, chunk);
        Stage& stage = pipeline.await_empty();
        if constexpr (DRAINS) copies.begin_stores(stage, targets(stage));
        copies.load_B_and_C(work, stage, chunk);
        if constexpr (DRAINS) copies.end_stores(work, stage, targets(stage));
        copies.load_x(work, stage, chunk);
#pragma unroll
        for (int number = 0; number < Policy::UNITS && !SUMMARY; ++number) {
          const Unit unit = work.unit(number);
          const Target target{work.place(chunk, unit), unit.rows};
#if GATE_PASS
          prepare_gate(work.layer, target);
#else
          if (MAPPED && lane_id() == 0) targets(stage)[number] = target;
          if (!MAPPED && lane_id() == 0) targets(stage)[0].place.chunk = chunk;
#endif
        }
        __syncwarp();
        copies.look_ahead(work, chunk);
        pipeline.advance();
      });
    });
#pragma unroll 1
    for (int left = DRAINS * Policy::STAGES; left > 0; --left, pipeline.advance()) {
      Stage& stage = pipeline.await_empty();
      copies.begin_stores(stage, targets(stage));
      copies.end_stores(shares.first, stage, targets(stage));
    }
  }
};
