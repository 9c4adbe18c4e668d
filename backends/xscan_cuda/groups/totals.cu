// For windows longer than a tile: folds each line of each tile, and its first `part` steps.
#include "groups/segments.cuh"

enum { HEADS, TOTALS };

struct TotalArguments {
  Segmented common;
  i64 moved, part;
};

extern "C" __global__ void __launch_bounds__(THREADS, Policy::MIN_BLOCKS)
    totals(TotalArguments args) {
  const Parameters& parameters = args.common.tiles.parameters;
  const Tile tile(args.common.tiles, blockIdx.x);
  Tile read = tile;
  read.moved = args.moved;
  request_inputs(read);
  await_inputs();

  const u32 inside = items_inside(read);
  const int last_of_part = args.part - 1 - own_coord().step;
  const Walk<true> walk = {parameters};
  Maybe total = {}, head = {};
  const auto visit = [&](int item, const Inputs&, const State& own) {
    total = walk.step(total, !item, {own, inside >> item & 1});
    head = choose(item == last_of_part, total, head);
  };
  walk_run(read, visit, [](int) {});

  const Maybe passed = walk.earlier_runs({total}).fold;
  const auto leave = [&](int array, const Maybe& own) {
    const State whole = walk.step(passed, !own_coord().step, own).state;
    if (has_line(tile)) LineState(args.common, tile, array).store(whole);
  };
  if (0 <= last_of_part && last_of_part < ITEMS) leave(HEADS, head);
  if (own_coord().step + ITEMS == STEPS) leave(TOTALS, total);
}
