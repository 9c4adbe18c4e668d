// Rolling windows in constant work for each, with nothing subtracted (van Herk; Gil and Werman).
//
// For its outputs, a block loads the tile where their windows start and the tile where they stop.
// Cut into segments of the window's size, a window is a suffix of a segment of the first, joined to
// a prefix of the same segment of the second. A block takes as many whole segments as fit.
//
// A window longer than a tile also has a middle, the same for a whole line of the block: a window
// of the totals of whole tiles, and the head of one more. Both come from `totals.cu`.
#include "groups/segments.cuh"

enum { HEADS, MIDDLES };

struct WindowArguments {
  Segmented common;
  i64 behind, size, stride, outputs;
};

// A bit for each item of this run that starts a segment, and for the item after the run.
DEVICE u32 segment_starts(i64 window) {
  const u32 size = min(window, i64(STEPS)), step = own_coord().step, into = step % size;
  u32 starts = u32(step + ITEMS == STEPS) << ITEMS;
  for (u32 item = into ? size - into : 0; item <= ITEMS; item += size) starts |= 1u << item;
  return starts;
}

DEVICE bool meets_array(const Tile& tile, i64 from, i64 to) {
  return max(from, i64(0)) < min(to, tile.args.readable);
}

DEVICE Maybe middle_of(const WindowArguments& args, const Tile& tile, i64 start) {
  const auto part = [&](int array, i64 from, i64 to) {
    const bool exists = has_line(tile) && meets_array(tile, from, to);
    return exists ? Maybe{LineState(args.common, tile, array).load(), 1} : Maybe{};
  };
  const i64 head = start + args.size / STEPS * STEPS;
  return joined<true>(part(MIDDLES, start + STEPS, head), part(HEADS, head, start + args.size),
                      tile.args.parameters);
}

// Gives each item the fold from there to the end of its segment.
template <bool EDGE>
DEVICE void fold_suffixes(const Tile& tile, u32 starts, Maybe (&items)[ITEMS]) {
  const Walk<EDGE, true> walk = {tile.args.parameters};
  const u32 inside = items_inside(tile);
  const auto read = [&](int item, const Inputs&, const State& own) {
    items[item] = {own, inside >> item & 1};
  };
  walk_run(tile, read, [](int) {});
  Maybe suffix = items[ITEMS - 1];
#pragma unroll
  for (int item = ITEMS - 2; item >= 0; --item)
    suffix = walk.step(suffix, starts >> item + 1 & 1, items[item]);
  suffix = walk.earlier_runs({suffix, starts >> 1}).fold;
#pragma unroll
  for (int item = ITEMS - 1; item >= 0; --item)
    items[item] = suffix = walk.step(suffix, starts >> item + 1 & 1, items[item]);
}

// Unless at an EDGE, both tiles lie wholly in the array.
template <bool EDGE>
DEVICE void roll(const WindowArguments& args, const Tile& tile, Tile first, Tile second) {
  const Parameters& parameters = tile.args.parameters;
  const i64 start = first.first_step(), stop = second.first_step();
  first.whole = second.whole = !EDGE;
  if (!EDGE || meets_array(tile, start, start + STEPS)) request_inputs(first);
  if (!EDGE || meets_array(tile, stop, stop + STEPS)) request_inputs<TILE_BYTES>(second);
  const bool has_middle = args.size > STEPS;
  const Maybe middle = has_middle ? middle_of(args, tile, start) : Maybe{};
  u32 starts = segment_starts(args.size);
  await_inputs();

  Maybe suffixes[ITEMS], prefix = {};
  fold_suffixes<EDGE>(first, starts, suffixes);

  const Walk<EDGE> walk = {parameters};
  const u32 inside = items_inside(second);
  const auto total = [&](int item, const Inputs&, const State& own) {
    prefix = walk.step(prefix, !item || starts >> item & 1, {own, inside >> item & 1});
  };
  walk_run<TILE_BYTES>(second, total, [](int) {});
  prefix = walk.earlier_runs({prefix, starts & (1u << ITEMS) - 1}).fold;
  if (has_middle) {
    prefix = choose(starts & 1, middle, joined<EDGE>(middle, prefix, parameters));
    starts = 0;
  }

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
  const Tile tile(args.common.tiles, blockIdx.x);
  Tile written = tile, first = tile, second = tile;
  written.moved = tile.along * (args.stride - STEPS);
  first.moved = written.moved - args.behind, second.moved = first.moved + args.size;
  if (first.first_step() < 0 || second.first_step() + STEPS > tile.args.readable)
    roll<true>(args, tile, first, second);
  else roll<false>(args, tile, first, second);

  Coord extent = written.extent(args.outputs);
  extent.step = min(i64(extent.step), args.stride);
  store_outputs(written, extent);
}
