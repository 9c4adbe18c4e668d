// Rolling windows that are longer than a tile, in one pass and with nothing subtracted.
//
// For its outputs, a block loads the tile of their windows' first elements and the tile of their
// last ones. A window is a suffix of the one, a middle, and a prefix of the other. The middle is
// the same for a whole line of the block, and is made of the `last` tiles of earlier blocks. So
// that those start with the array, centred windows have some blocks with no outputs in front.
#include "groups/middles.cuh"

static_assert(OUTER == 1 && RUNS > 1, "a tile is a part of some long lines");

struct WindowArguments {
  Arguments tiles;
  i64 behind, ahead;
  i64 leading_steps;  // Those of the blocks with no outputs.
  i64 tail;           // The steps of a middle that are not in whole tiles.
  Tree tree;
};

// Publishes the last tile's total and tail, and returns the total of the runs before this one.
template <bool EDGE>
DEVICE Maybe fold_last(const WindowArguments& args, const Tile& last) {
  const Walk<EDGE> walk = {last.args.parameters};
  const u32 inside = items_inside(last);
  const auto fold_from = [&](int first) {
    Maybe total = {};
    const auto visit = [&](int item, const Inputs&, const State& own) {
      total = walk.step(total, item <= first, {own, inside >> item & 1});
    };
    walk_run<TILE_BYTES>(last, visit, [](int) {});
    return total;
  };
  const auto publish = [&](int level, const Maybe& earlier, bool cut, const Maybe& own) {
    if (own_run() != RUNS - 1 || last.along >= args.tree.held) return;
    const State total = walk.step(earlier, cut, own).state;
    send_node(node_at(last, args.tree, level, last.along, own_lane()), total);
  };
  const Maybe total = fold_from(0), earlier = walk.earlier_runs({total}).fold;
  publish(0, earlier, false, total);

  const int before_tail = STEPS - int(args.tail) - own_coord().step;
  const Maybe tail = 0 < before_tail && before_tail < ITEMS ? fold_from(before_tail) : total;
  const bool cut = before_tail >= 0;
  publish(TAILS, walk.template earlier_runs<1>({tail, cut}).fold, cut, tail);
  return earlier;
}

// Gives each item the fold from there to the end of its run, and returns that of the later runs.
template <bool EDGE>
DEVICE Maybe fold_first(const Tile& first, State (&suffixes)[ITEMS]) {
  const Walk<EDGE, true> walk = {first.args.parameters};
  const u32 inside = items_inside(first);
  const auto read = [&](int item, const Inputs&, const State& own) { suffixes[item] = own; };
  walk_run(first, read, [](int) {});
  Maybe suffix = {};
#pragma unroll
  for (int item = ITEMS - 1; item >= 0; --item) {
    suffix = walk.step(suffix, item == ITEMS - 1, {suffixes[item], inside >> item & 1});
    suffixes[item] = suffix.state;
  }
  return walk.earlier_runs({suffix}).fold;
}

// Unless at an EDGE, both tiles lie wholly in the array.
template <bool EDGE>
DEVICE void roll(const WindowArguments& args, Tile first, Tile last, bool has_outputs) {
  const Parameters& parameters = first.args.parameters;
  first.whole = last.whole = !EDGE;
  if (!EDGE || meets_array(last)) request_inputs<TILE_BYTES>(last);
  if (!EDGE || meets_array(first)) request_inputs(first);
  await_inputs();

  Maybe prefix = fold_last<EDGE>(args, last);
  publish_above(last, args.tree);
  if (!has_outputs) return;
  State suffixes[ITEMS];
  Maybe later = fold_first<EDGE>(first, suffixes);
  const i64 start = first.first_step() + STEPS;  // of the middle
  const bool has_tail = max(start, i64(0)) < min(start + args.tail, args.tiles.readable);
  const auto parts = reinterpret_cast<Maybe(*)[LANES]>(tile_memory + PARTS_AT);
  const Maybe middle = middle_of(last, args.tree, has_tail, parts);
  prefix.exists = own_run() > 0 && (!EDGE || prefix.exists);
  later.exists = own_run() < RUNS - 1 && (!EDGE || later.exists);
  prefix = joined<true>(joined<true>(later, middle, parameters), prefix, parameters);

  const u32 in_first = items_inside(first), in_last = items_inside(last);
  Outputs group[GROUP];
  const auto join = [&](int item, const Inputs&, const State& state) {
    const Maybe own = {state, !EDGE || in_last >> item & 1};
    prefix = item ? joined<EDGE>(prefix, own, parameters) : joined<true>(prefix, own, parameters);
    const Maybe suffix = {suffixes[item], in_first >> item};
    group[item % GROUP] = finish(joined<EDGE>(suffix, prefix, parameters).state, parameters);
  };
  walk_run<TILE_BYTES>(last, join, [&](int item) { write_group(item, group); });
}

extern "C" __global__ void __launch_bounds__(THREADS, Policy::MIN_BLOCKS)
    long_windows(WindowArguments args) {
  Tile written(args.tiles, take_ticket(args.tiles));
  written.moved = -args.leading_steps;
  Tile first = written, last = written;
  first.moved -= args.behind, last.moved += args.ahead;
  const bool has_outputs = written.first_step() >= 0;
  if (first.first_step() < 0 || last.first_step() + STEPS > args.tiles.readable)
    roll<true>(args, first, last, has_outputs);
  else roll<false>(args, first, last, true);
  if (has_outputs) store_outputs(written, written.extent(args.tiles.readable));
}
