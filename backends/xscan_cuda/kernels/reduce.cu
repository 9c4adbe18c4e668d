// One pass of the reduce engine: each line of a box becomes one result, in index order.
//
// Where lines are longer than a box, or several axes are reduced, the results are states, and
// further passes reduce those.

template <typename T, int TRACK>
using Results = Tile<T, TRACK, 1>;

DEVICE void write_result(int item, const Outputs& outputs) {
  const u32 slot = (own_run() * ITEMS + item) / STEPS * LANES + own_lane();
#define WRITE(n, T) *Results<T, FIRST_OUTPUT + n>::at(slot) = outputs.m##n;
  EACH_OUTPUT(WRITE)
#undef WRITE
}

// Folds the first `count` items of each line in this thread's run, and returns the last total.
DEVICE State fold_run(const Box& box, int count) {
  const Parameters& parameters = box.args.parameters;
  State total;
  const auto visit = [&](int item, const State& own) {
    if (item % SPAN == 0) total = own;
    else if (item % SPAN < count) total = combine(total, own, parameters);
    if (RUNS == 1 && item % SPAN == SPAN - 1) write_result(item, finish(total, parameters));
  };
  walk_run(box, visit, [](int) {});
  return total;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) reduce(const Arguments args) {
  const Parameters& parameters = args.parameters;
  const Box box(args, blockIdx.x);
  load_inputs(box);

  Place extent = box.extent(args.steps);
  const int left = extent.step - own_place().step;  // from the start of the run to the line's end
  State total = {};
  if (__all_sync(ALL_LANES, left >= SPAN)) total = fold_run(box, SPAN);  // with no masks
  else if (left > 0) total = fold_run(box, left);
  if constexpr (RUNS > 1) {
    const Prefix prefix = earlier_runs(total, parameters);
    if (0 < left && left <= SPAN)
      write_result(0, finish(prefix.then(total, parameters), parameters));
  }
  __syncthreads();

  extent.step = 1;
#define STORE(n, T) Results<T, FIRST_OUTPUT + n>::store(box, extent);
  EACH_OUTPUT(STORE)
#undef STORE
}
