// Rolling windows in constant work for each, with nothing subtracted (van Herk; Gil and Werman).
//
// For its outputs, a block loads the tile where their windows start and the tile where they stop.
// Cut into segments of the window's size, a window is a suffix of a segment of the first, joined to
// a prefix of the same segment of the second. A block takes as many whole segments as fit.
#include "groups/segments.cuh"

struct WindowArguments {
  Arguments tiles;
  i64 behind;
  u32 size, stride;
  u64 multiples;  // A bit for each multiple of the size.
};

// A bit for each item of this run that starts a segment, and for the item after the run.
DEVICE u64 segment_starts(const WindowArguments& args) {
  const u32 step = own_coord().step, next = args.size - 1 - (step + args.size - 1) % args.size;
  const u64 starts = next <= ITEMS ? args.multiples << next & (u64(2) << ITEMS) - 1 : 0;
  return starts | u64(step + ITEMS == STEPS) << ITEMS;
}

// Returns the same flags, by a way that the compiler cannot follow. It would otherwise keep each
// test of an earlier walk, which costs more than to make them again.
DEVICE u32 afresh(u32 flags) { return __shfl_sync(ALL_LANES, flags, threadIdx.x % WARP); }

// Gives each item the fold from there to the end of its segment.
template <bool EDGE>
DEVICE void fold_suffixes(const Tile& tile, u32 ends, Maybe (&items)[ITEMS]) {
  const Walk<EDGE, true> walk = {tile.args.parameters};
  const u32 inside = items_inside(tile);
  const auto read = [&](int item, const Inputs&, const State& own) {
    items[item] = {own, inside >> item & 1};
  };
  walk_run(tile, read, [](int) {});
  Maybe suffix = items[ITEMS - 1];
#pragma unroll
  for (int item = ITEMS - 2; item >= 0; --item)
    suffix = walk.step(suffix, ends >> item & 1, items[item]);
  suffix = walk.earlier_runs({suffix, ends}).fold;
  ends = afresh(ends);
#pragma unroll
  for (int item = ITEMS - 1; item >= 0; --item)
    items[item] = suffix = walk.step(suffix, ends >> item & 1, items[item]);
}

// Unless at an EDGE, both tiles lie wholly in the array.
template <bool EDGE>
DEVICE void roll(const WindowArguments& args, Tile first, Tile second) {
  const Parameters& parameters = args.tiles.parameters;
  first.whole = second.whole = !EDGE;
  if (!EDGE || meets_array(first)) request_inputs(first);
  if (!EDGE || meets_array(second)) request_inputs<TILE_BYTES>(second);
  const u64 edges = segment_starts(args);
  await_inputs();

  Maybe suffixes[ITEMS], prefix = {};
  fold_suffixes<EDGE>(first, edges >> 1, suffixes);

  const Walk<EDGE> walk = {parameters};
  const u32 inside = items_inside(second);
  u32 starts = afresh(edges & (u64(1) << ITEMS) - 1);
  const auto total = [&](int item, const Inputs&, const State& own) {
    prefix = walk.step(prefix, !item || starts >> item & 1, {own, inside >> item & 1});
  };
  walk_run<TILE_BYTES>(second, total, [](int) {});
  prefix = walk.earlier_runs({prefix, starts}).fold;
  starts = afresh(starts);

  Outputs group[GROUP];
  const auto join = [&](int item, const Inputs&, const State& own) {
    const bool is_start = starts >> item & 1;
    const Maybe both = joined<EDGE>(suffixes[item], prefix, parameters);
    group[item % GROUP] = finish(choose(is_start, suffixes[item], both).state, parameters);
    prefix = walk.step(prefix, is_start, {own, inside >> item & 1});
  };
  walk_run<TILE_BYTES>(second, join, [&](int item) { write_group(item, group); });
}

extern "C" __global__ void __launch_bounds__(THREADS, Policy::MIN_BLOCKS)
    windows(WindowArguments args) {
  Tile written(args.tiles, blockIdx.x);
  written.moved = written.along * (i64(args.stride) - STEPS);
  Tile first = written, second = written;
  first.moved -= args.behind, second.moved = first.moved + args.size;
  if (first.first_step() < 0 || second.first_step() + STEPS > args.tiles.readable)
    roll<true>(args, first, second);
  else roll<false>(args, first, second);

  Coord extent = written.extent(args.tiles.readable);
  extent.step = min(extent.step, int(args.stride));
  store_outputs(written, extent);
}
