// One pass of the reduce engine: each line of a tile becomes one result, in index order.
//
// Where lines are longer than a tile, or several axes are reduced, the results are states, and
// further passes reduce those. Or else the tiles are JOINED within the launch.
#include "reduce/joining.cuh"

// Groups of items. Unrolled whole, the longest runs would not stay in the instruction cache.
constexpr int UNROLLED = ITEMS > 64 && RUNS > 1 ? 4 : ITEMS;

// Folds the first `count` items of each line in this thread's run, and returns the last total. The
// fold goes on past them, since with a branch at each item no two would overlap.
template <int UNROLL>
DEVICE State fold_run(const Tile& tile, int count) {
  const Parameters& parameters = tile.args.parameters;
  State total = {}, kept = {};
  const auto visit = [&](int item, const Inputs&, const State& own) {
    total = item % SPAN ? combine(total, own, parameters) : own;
    if (item % SPAN == 0 || item % SPAN < count) kept = total;
    if (RUNS == 1 && item % SPAN == SPAN - 1) write_result(item, finish(kept, parameters));
  };
  walk_run<0, UNROLL>(tile, visit, [](int) {});
  return kept;
}

extern "C" __global__ void __launch_bounds__(THREADS, Policy::MIN_BLOCKS) reduce(Arguments args) {
  const Parameters& parameters = args.parameters;
  const Tile tile(args, blockIdx.x);
  const Siblings siblings{tile};
  request_inputs(tile);
  if constexpr (Policy::JOINED) siblings.count_in();
  await_inputs();

  const Coord extent = tile.extent(args.steps);
  const int left = extent.step - own_coord().step;  // from the start of the run to the line's end
  State total = {};
  if (__all_sync(ALL_LANES, left >= SPAN)) total = fold_run<UNROLLED>(tile, SPAN);  // with no masks
  else if (left > 0) total = fold_run<RUNS == 1 ? ITEMS : 2>(tile, left);
  if constexpr (RUNS > 1 || Policy::JOINED) {
    total = earlier_runs(total, parameters).then(total, parameters);
    Ending ending{total, 0 < left && left <= SPAN};
    if constexpr (Policy::JOINED) {
      if (ending.is_here) send_node(siblings.node(tile.along), ending.total);
      if (!siblings.is_last()) return;
      ending = siblings.fold();
    }
    if (ending.is_here) write_result(0, finish(ending.total, parameters));
  }
  store_outputs(tile, extent);
}
