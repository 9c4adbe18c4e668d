// The scan engine: every element is read once and written once, in one launch.
//
// A block loads its tile, and each thread folds its run. The totals are combined across the runs,
// and across tiles if lines are SPLIT. Each thread then walks its run again and writes the results
// into the output tiles, which take the place of input tiles where they fit.
#include "scan/lookback.cuh"

// A run is cut into chains, each short enough to be folded straight onto what came before it.
constexpr int CHAIN = ITEMS < 16 ? ITEMS : 16, CHAINS = ITEMS / CHAIN;

// Whether a block takes all the tiles of its lines in turn, with a line for each thread.
constexpr bool WALKS = Policy::SPLIT && !Policy::JOINED;

// The total of this thread's run up to the end of each chain.
using Totals = State[CHAINS];

DEVICE void fold_run(const Tile& tile, Totals& totals) {
  State total;
  const auto visit = [&](int item, const Inputs&, const State& own) {
    totals[item / CHAIN] = total = item ? combine(total, own, tile.args.parameters) : own;
  };
  walk_run(tile, visit, [](int) {});
}

// Returns all that comes before this thread's run, the seed aside. `walked` is the total of the
// tiles that this thread has been down already.
DEVICE Prefix before_run(const Tile& tile, bool inside, Totals& totals, Prefix& walked) {
  if constexpr (RUNS == 1 && !Policy::SPLIT) return {};
  const Parameters& parameters = tile.args.parameters;
  if (inside) fold_run(tile, totals);
  const State total = totals[CHAINS - 1];
  Prefix prefix = earlier_runs(total, parameters);
  if constexpr (WALKS) {
    prefix = walked;
    walked.append(total, parameters);
  } else if constexpr (Policy::SPLIT) {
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
#define READ(n, member, T, NUMBERS)                                              \
  _Pragma("unroll") for (int number = 0; number < NUMBERS; ++number)             \
    (&seeds.member)[number] = reinterpret_cast<const T*>(tile.args.buffers[n])[  \
        tile.origin(n, 0) + tile.offset(n, line) + number];
    EACH_SEED_OPERAND(READ)
#undef READ
  }
  prefix.prepend(seed(seeds, tile.args.parameters), tile.args.parameters);
#endif
  return prefix;
}

// Unless CHAINED, the prefix joins each local result rather than starting the fold, where a large
// one would swallow small elements one by one.
DEVICE void scan_run(const Tile& tile, const Prefix& before, const Totals& totals) {
  const Parameters& parameters = tile.args.parameters;
  Prefix prefix, earlier;
  State local;
  Outputs group[GROUP];
  const auto visit = [&](int item, const Inputs& inputs, const State& own) {
    if (item % SPAN == 0) earlier = prefix = seeded(tile, item, before);
    else if (Policy::CHAINED && item % CHAIN == 0)
      earlier = {prefix.then(totals[item / CHAIN - 1], parameters), true};
    local = item % SPAN ? combine(local, own, parameters) : own;
    const State so_far =
        Policy::CHAINED ? earlier.then(own, parameters) : prefix.then(local, parameters);
    group[item % GROUP] = Policy::EXCLUSIVE ? exclusive_output(earlier, inputs, parameters)
                                            : finish(so_far, parameters);
    earlier = {so_far, true};
  };
  walk_run(tile, visit, [&](int first) { write_group(first, group); });
}

DEVICE void scan_tile(const Tile& tile, Prefix& walked) {
  request_inputs(tile);
  await_inputs();

  const Coord extent = tile.extent(tile.args.steps);
  const bool inside = own_coord() < extent;
  Totals totals = {};
  const Prefix before = before_run(tile, inside, totals, walked);
  if (inside) scan_run(tile, before, totals);
  store_outputs(tile, extent);
}

extern "C" __global__ void __launch_bounds__(THREADS, Policy::MIN_BLOCKS) scan(Arguments args) {
  Prefix walked = {};
  if constexpr (WALKS) {
    const u32 across = blockIdx.x % args.inner_tiles;
    const u32 first = (blockIdx.x - across) * args.step_tiles + across;
    for (u32 along = 0; along < args.step_tiles; ++along) {
      scan_tile(Tile(args, first + along * args.inner_tiles), walked);
      __syncthreads();
    }
  } else {
    scan_tile(Tile(args, Policy::SPLIT ? take_ticket(args) : blockIdx.x), walked);
  }
}
