// Takes one unit's state through the chunks of each run.
#pragma once
#if REVERSE
#include "layers/delta_rule/chunked/reverse.cuh"
#else
#include "layers/delta_rule/chunked/forward.cuh"
#endif

struct InterChunk {
  const Work& work;
  const int number;

  DEVICE void run() const {
    const Parameters& parameters = work.parameters;
    State state{work, number};
    Stages stages;
    Solutions solutions;
    work.each_run([&](Run run) {
      state.open(run);
#pragma unroll 1
      for (int turn = 0; turn < run.chunks(); ++turn, stages.advance(), solutions.advance()) {
        const i64 record = parameters.round.record(work.layer, run.first_chunk + run.place(turn),
                                                   work.mine.head, state.unit());
        Stage& stage = stages.await_full();
        Solution& solution = solutions.await_full();
        Advance{{state, stage, solution, parameters.records[record]}}.run();
        if constexpr (MAPPED && RECORDS) publish_tiles();
        solution.empty.arrive();
        stage.empty.arrive();
      }
      state.close(run);
    });
  }
};
