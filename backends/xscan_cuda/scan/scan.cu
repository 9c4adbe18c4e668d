// The scan engine: every element is read once and written once, in one launch.
//
// A block loads its tile, and each thread folds its run. The totals are combined across the runs,
// and across tiles if lines are SPLIT. Each thread then walks its run again and writes the results
// into the output tiles, which take the place of input tiles where they fit.
#include "scan/lookback.cuh"

DEVICE State total_of_run(const Tile& tile) {
  State total;
  const auto visit = [&](int item, const State& own) {
    total = item ? combine(total, own, tile.args.parameters) : own;
  };
  walk_run(tile, visit, [](int) {});
  return total;
}

// Returns all that comes before this thread's run, the seed aside.
DEVICE Prefix before_run(const Tile& tile, bool inside) {
  if constexpr (RUNS == 1 && !Policy::SPLIT) return {};
  const Parameters& parameters = tile.args.parameters;
  const State total = inside ? total_of_run(tile) : State{};
  Prefix prefix = earlier_runs(total, parameters);
  if constexpr (Policy::SPLIT) {
    publish(tile, prefix.then(total, parameters));
    const Prefix carry = all_earlier_tiles(tile);
    if (carry.exists) prefix.prepend(carry.state, parameters);
  }
  return prefix;
}

// Puts the seed of an item's line in front of a prefix.
DEVICE Prefix seeded(const Tile& tile, int item, Prefix prefix) {
#if HAS_SEED
  Coord line = coord_of((own_run() * ITEMS + item) * LANES + own_lane());
  line.step = 0;
  Seeds seeds = {};
  if (line < tile.extent(tile.args.steps)) {
    constexpr int FIRST = Policy::FIRST_SEED;
#define READ(n, T)                                                       \
  seeds.m##n = reinterpret_cast<const T*>(tile.args.buffers[FIRST + n])[ \
      tile.origin(FIRST + n, 0) + tile.offset(FIRST + n, line)];
    EACH_SEED(READ)
#undef READ
  }
  prefix.prepend(seed(seeds, tile.args.parameters), tile.args.parameters);
#endif
  return prefix;
}

DEVICE Outputs exclusive_output(const Prefix& earlier, const State& own, const Parameters& p) {
#if HAS_EMPTY
  if (!earlier.exists) return empty(p);
#endif
#if HAS_BEFORE
  return before(earlier.state, own, p);
#else
  return finish(earlier.state, p);
#endif
}

DEVICE void write_group(int first, const Outputs (&group)[GROUP]) {
#define WRITE(n, T)                                          \
  Pack<T, GROUP> pack##n;                                    \
  _Pragma("unroll") for (int item = 0; item < GROUP; ++item) \
    pack##n.items[item] = group[item].m##n;                  \
  OutputTile<T, n>::write(first, pack##n);
  EACH_OUTPUT(WRITE)
#undef WRITE
}

// The prefix joins each local result rather than starting the fold, where a large one would
// swallow small elements one by one.
DEVICE void scan_run(const Tile& tile, const Prefix& before) {
  const Parameters& parameters = tile.args.parameters;
  Prefix prefix, earlier;
  State local;
  Outputs group[GROUP];
  const auto visit = [&](int item, const State& own) {
    if (item % SPAN == 0) earlier = prefix = seeded(tile, item, before);
    local = item % SPAN ? combine(local, own, parameters) : own;
    const State so_far = prefix.then(local, parameters);
    group[item % GROUP] = Policy::EXCLUSIVE ? exclusive_output(earlier, own, parameters)
                                            : finish(so_far, parameters);
    earlier = {so_far, true};
  };
  walk_run(tile, visit, [&](int first) { write_group(first, group); });
}

extern "C" __global__ void __launch_bounds__(THREADS, Policy::MIN_BLOCKS) scan(Arguments args) {
  const Tile tile(args, Policy::SPLIT ? take_ticket(args) : blockIdx.x);
  load_inputs(tile);

  const Coord extent = tile.extent(args.steps);
  const bool inside = own_coord() < extent;
  const Prefix before = before_run(tile, inside);
  if (inside) scan_run(tile, before);
  store_outputs<STEPS>(tile, extent);
}
