// The gradients of the delta rule's tokens, from the records, on tensor cores: see stages.cuh.
#include "layers/delta_rule/backward/consumer.cuh"
#include "layers/delta_rule/backward/producer.cuh"
#include "layers/delta_rule/backward/scorer.cuh"

template <class Role> DEVICE void run(const Parameters& parameters, Role role) {
  each_work(parameters, [&](const Work& work) { role.take(work); });
}

extern "C" __global__ void __launch_bounds__(Policy::THREADS, 1)
delta_rule_backward(const __grid_constant__ Parameters parameters) {
  const auto expecting = [](int filling, int emptying) {
    return [=](auto& stage) {
      stage.full.expect(filling * WARPGROUP);
      stage.empty.expect(emptying * WARPGROUP);
      publish_tiles();
    };
  };
  Units::start(expecting(2, 1 + CONSUMERS));
  Keys::start(expecting(2, CONSUMERS));
  Scores::start(expecting(1, CONSUMERS));

  const int warpgroup = warpgroup_id();
  if (warpgroup == PRODUCER) {
    shrink_registers<Policy::PRODUCER_REGISTERS>();
    run(parameters, Producer{parameters.layer});
  } else if (warpgroup == SCORER) {
    shrink_registers<Policy::SCORER_REGISTERS>();
    run(parameters, Scorer{parameters.layer});
  } else {
    grow_registers<Policy::CONSUMER_REGISTERS>();
    run(parameters, Consumer{parameters.layer, CONSUMERS > 1 ? warpgroup - FIRST_CONSUMER : 0});
  }
}
