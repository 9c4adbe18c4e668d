// The gradients of one chunk of an SSD layer, on tensor cores: see stage.cuh.
#include "layers/ssd/backward/group_gradients.cuh"
#include "layers/ssd/backward/input_gradients.cuh"
#include "layers/ssd/backward/neighbour.cuh"
#include "layers/ssd/backward/recorder.cuh"

#if MAPPED
#include "layers/ssd/backward/engine_producer.cuh"
#else
#include "layers/ssd/backward/thread_producer.cuh"
#endif

// A warpgroup starts with an even share of the registers.
template <int COUNT> DEVICE void set_registers() {
  if constexpr (COUNT * Policy::THREADS > 65536) grow_registers<COUNT>();
  else shrink_registers<COUNT>();
}

extern "C" __global__ void __launch_bounds__(Policy::THREADS, 1)
ssd_gradients(const __grid_constant__ Backward pass) {
  prefetch_maps(pass);
  const Work work(pass);
  if (work.chunk.count == 0) return;
  Stages::start([](Stage& stage) {
    stage.loaded.expect(1 + WARP);
    stage.full.expect(WARPGROUP);
    stage.empty.expect(2 * WARPGROUP);
    publish_tiles();
  });

  const int warpgroup = warpgroup_id();
  if (warpgroup == 0) {
    set_registers<Policy::PRODUCER_REGISTERS>();
#if MAPPED
    Producer{work}.run();
#else
    if (SYMMETRIC || work.forward()) Producer<true>{work}.run();
    else Producer<false>{work}.run();
#endif
  } else if (warpgroup == 1) {
    set_registers<Policy::INPUT_REGISTERS>();
    InputGradients{work}.run();
  } else if (warpgroup == 2) {
    set_registers<Policy::GROUP_REGISTERS>();
    GroupGradients{work}.run();
  } else if constexpr (MAPPED) {
    set_registers<Policy::NEIGHBOUR_REGISTERS>();
    if (SYMMETRIC || work.forward()) Neighbour<true>::run(work);
    else Neighbour<false>::run(work);
  }
}
