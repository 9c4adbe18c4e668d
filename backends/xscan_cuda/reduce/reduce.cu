// One pass of the reduce engine: each line of a tile becomes one result, in index order.
//
// Where lines are longer than a tile, or several axes are reduced, the results are states, and
// further passes reduce those.
#include "fold/runs.cuh"

// Folds the first `count` items of each line in this thread's run, and returns the last total.
DEVICE State fold_run(const Tile& tile, int count) {
  const Parameters& parameters = tile.args.parameters;
  State total;
  const auto visit = [&](int item, const Inputs&, const State& own) {
    if (item % SPAN == 0) total = own;
    else if (item % SPAN < count) total = combine(total, own, parameters);
    if (RUNS == 1 && item % SPAN == SPAN - 1) write_result(item, finish(total, parameters));
  };
  walk_run(tile, visit, [](int) {});
  return total;
}

extern "C" __global__ void __launch_bounds__(THREADS, Policy::MIN_BLOCKS) reduce(Arguments args) {
  const Parameters& parameters = args.parameters;
  const Tile tile(args, blockIdx.x);
  request_inputs(tile);
  await_inputs();

  const Coord extent = tile.extent(args.steps);
  const int left = extent.step - own_coord().step;  // from the start of the run to the line's end
  State total = {};
  if (__all_sync(ALL_LANES, left >= SPAN)) total = fold_run(tile, SPAN);  // with no masks
  else if (left > 0) total = fold_run(tile, left);
  if constexpr (RUNS > 1) {
    const Prefix prefix = earlier_runs(total, parameters);
    if (0 < left && left <= SPAN)
      write_result(0, finish(prefix.then(total, parameters), parameters));
  }
  store_outputs(tile, extent);
}
