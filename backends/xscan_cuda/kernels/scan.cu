// The scan engine: every element is read once and written once, in one launch.
//
// A block loads its box, and each thread folds its run. The totals are combined across the runs,
// and across boxes if lines are SPLIT. Each thread then walks its run again and writes the results
// into the output tiles, which take the place of input tiles where they fit.

DEVICE State total_of_run(const Box& box) {
  State total;
  const auto visit = [&](int item, const State& own) {
    total = item ? combine(total, own, box.args.parameters) : own;
  };
  walk_run(box, visit, [](int) {});
  return total;
}

// Returns all that comes before this thread's run, the seed aside.
DEVICE Prefix before_run(const Box& box, bool inside) {
  if constexpr (RUNS == 1 && !SPLIT) return {};
  const Parameters& parameters = box.args.parameters;
  const State total = inside ? total_of_run(box) : State{};
  Prefix prefix = earlier_runs(total, parameters);
  if constexpr (SPLIT) {
    publish(box, prefix.then(total, parameters));
    const Prefix carry = all_earlier_boxes(box);
    if (carry.exists) prefix.prepend(carry.state, parameters);
  }
  return prefix;
}

// Puts the seed of an item's line in front of a prefix.
DEVICE Prefix seeded(const Box& box, int item, Prefix prefix) {
#if HAS_SEED
  Place line = place_of((own_run() * ITEMS + item) * LANES + own_lane());
  line.step = 0;
  Seeds seeds = {};
  if (line < box.extent(box.args.steps)) {
#define READ(n, T)                                                                \
  seeds.m##n = reinterpret_cast<const T*>(box.args.buffers[FIRST_SEED + n])[      \
      box.origin(FIRST_SEED + n, 0) + box.offset(FIRST_SEED + n, line)];
    EACH_SEED(READ)
#undef READ
  }
  prefix.prepend(seed(seeds, box.args.parameters), box.args.parameters);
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
  Tile<T, FIRST_OUTPUT + n>::write(first, pack##n);
  EACH_OUTPUT(WRITE)
#undef WRITE
}

// The prefix joins each local result rather than starting the fold, where a large one would
// swallow small elements one by one.
DEVICE void scan_run(const Box& box, const Prefix& before) {
  const Parameters& parameters = box.args.parameters;
  Prefix prefix, earlier;
  State local;
  Outputs group[GROUP];
  const auto visit = [&](int item, const State& own) {
    if (item % SPAN == 0) earlier = prefix = seeded(box, item, before);
    local = item % SPAN ? combine(local, own, parameters) : own;
    const State so_far = prefix.then(local, parameters);
    group[item % GROUP] =
        EXCLUSIVE ? exclusive_output(earlier, own, parameters) : finish(so_far, parameters);
    earlier = {so_far, true};
  };
  walk_run(box, visit, [&](int first) { write_group(first, group); });
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) scan(const Arguments args) {
  const Box box(args, SPLIT ? take_ticket(args) : blockIdx.x);
  load_inputs(box);

  const Place extent = box.extent(args.steps);
  const bool inside = own_place() < extent;
  const Prefix before = before_run(box, inside);
  if (inside) scan_run(box, before);
  __syncthreads();

#define STORE(n, T) Tile<T, FIRST_OUTPUT + n>::store(box, extent);
  EACH_OUTPUT(STORE)
#undef STORE
}
