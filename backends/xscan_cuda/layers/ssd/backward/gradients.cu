// The gradients of one chunk of an SSD layer, on tensor cores: see stage.cuh.
#include "layers/ssd/backward/group_gradients.cuh"
#include "layers/ssd/backward/input_gradients.cuh"
#include "layers/ssd/backward/producer.cuh"

extern "C" __global__ void __launch_bounds__(Policy::THREADS, 1)
ssd_gradients(const __grid_constant__ Backward pass) {
  const Work work(pass);
  if (work.chunk.count == 0) return;
  Stages::start([](Stage& stage) {
    stage.full.expect(WARPGROUP);
    stage.empty.expect(2 * WARPGROUP);
  });

  const int warpgroup = warpgroup_id();
  if (warpgroup == 0) {
    shrink_registers<Policy::PRODUCER_REGISTERS>();
    if (work.number % 2) Producer<true>{work}.run();
    else Producer<false>{work}.run();
  } else if (warpgroup == 1) {
    grow_registers<Policy::INPUT_REGISTERS>();
    InputGradients{work}.run();
  } else {
    grow_registers<Policy::GROUP_REGISTERS>();
    GroupGradients{work}.run();
  }
}
