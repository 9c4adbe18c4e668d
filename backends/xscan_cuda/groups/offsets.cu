// Reduces the groups that end in a tile, in one walk.
//
// The block marks their last elements. Each thread folds its run, and leaves each result in shared
// memory in the place of that element, from where the block writes them in order. Two states are
// left for the groups that cross a tile's edge: the head of each line, up to its first mark, and
// the tail after its last.
#include "groups/entries.cuh"
#include "groups/segments.cuh"

enum { HEADS, TAILS, OFFSETS, BOUNDS };

struct OffsetArguments {
  Segmented common;
  Extent extent;
};

// The offsets that lie past a tile's start, and not past its end.
struct Ends {
  Entries offsets;
  i64 start, first, count;

  DEVICE Ends(const OffsetArguments& args, const Tile& tile)
      : offsets(tile.args.buffers[FIRST_STATES + OFFSETS], args.extent), start(tile.first_step()) {
    const i64* bounds = reinterpret_cast<i64*>(tile.args.buffers[FIRST_STATES + BOUNDS]);
    first = bounds[tile.along], count = bounds[tile.along + 1] - first;
  }

  // More than the tile has steps are mostly those of empty groups, and are searched, not listed.
  DEVICE int candidates() const { return min(count, i64(STEPS)); }

  // Calls `visit(group, its last step)` if a candidate ends one. Before the first is group -1.
  template <typename Visit>
  DEVICE void at(int candidate, Visit visit) const {
    i64 number = first + candidate;
    if (count > STEPS) {
      const auto past = [&](i64 at) { return offsets.offset(at) > start + candidate; };
      number = first_where(first, first + count - 1, past);
    }
    const i64 end = offsets.offset(number), step = end - 1 - start;
    const bool has_elements = !number || offsets.offset(number - 1) < end;
    if (has_elements && 0 <= step && step < STEPS && (count <= STEPS || step == candidate))
      visit(number - 1, int(step));
  }
};

template <int OPERAND, typename T, int NUMBERS>
DEVICE void write_group_result(const Tile& tile, i64 group, int step, Coord line) {
  const u32 slot = (line.outer * STEPS + step) * LANES + line.inner;
  const auto element = *SharedTile<OPERAND, T, NUMBERS>::at(slot);
  T* global = reinterpret_cast<T*>(tile.args.buffers[OPERAND]) + tile.origin(OPERAND, 0) +
              tile.offset(OPERAND, line) + group * tile.args.strides[OPERAND].step;
#pragma unroll
  for (int number = 0; number < NUMBERS; ++number) global[number] = element.items[number];
}

// Neighbouring threads take neighbouring lanes, then groups, then the outer lines.
DEVICE void write_results(const Tile& tile, const Ends& ends) {
  const int candidates = ends.candidates();
  const Coord extent = tile.extent(0);
  if (own_lane() >= extent.inner) return;
  const int jobs = candidates * (OUTER > 1 ? extent.outer : 1);
#pragma unroll 2
  for (int job = own_run(); job < jobs; job += THREADS / LANES) {
    const Coord line = {OUTER > 1 ? job / candidates : 0, 0, own_lane()};
    ends.at(job - line.outer * candidates, [&](i64 group, int step) {
#define WRITE(n, member, T, NUMBERS) \
  if (group >= 0) write_group_result<n, T, NUMBERS>(tile, group, step, line);
      EACH_OUTPUT_OPERAND(WRITE)
#undef WRITE
    });
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, Policy::MIN_BLOCKS)
    offsets(OffsetArguments args) {
  constexpr int WORDS = (STEPS + 31) / 32;
  __shared__ u32 marks[WORDS];
  const Parameters& parameters = args.common.tiles.parameters;
  const Tile tile(args.common.tiles, blockIdx.x);
  const Ends ends(args, tile);
  request_inputs(tile);
  for (int word = threadIdx.x; word < WORDS; word += THREADS) marks[word] = 0;
  __syncthreads();
#pragma unroll 2
  for (int candidate = threadIdx.x; candidate < ends.candidates(); candidate += THREADS)
    ends.at(candidate, [&](i64, int step) { atomicOr(&marks[step / 32], 1u << step % 32); });
  await_inputs();

  const u32 step = own_coord().step;
  const u32 own_marks = marks[step / 32] >> step % 32 & (u64(1) << ITEMS) - 1;
  const int first_mark = __ffs(own_marks) - 1;
  const bool starts_group = step && marks[(step - 1) / 32] >> (step - 1) % 32 & 1;
  const Walk<false> walk = {parameters};
  Maybe total, head = {};
  const auto visit = [&](int item, const Inputs&, const State& own) {
    total = item ? walk.step(total, own_marks >> item - 1 & 1, {own}) : Maybe{own};
    head = choose(item == first_mark, total, head);
    if (own_marks >> item & 1) write_result(item, finish(total.state, parameters));
  };
  walk_run(tile, visit, [](int) {});

  const Segment own = {total, starts_group || own_marks & (1u << ITEMS - 1) - 1};
  const Segment passed = walk.earlier_runs(own);
  const bool leaves_states = Policy::SPLIT && has_line(tile);
  if (own_marks && !starts_group) {
    head = walk.step(passed.fold, !step, head);
    write_result(first_mark, finish(head.state, parameters));
    if (leaves_states && !(step && passed.cut))
      LineState(args.common, tile, HEADS).store(head.state);
  }
  if (leaves_states && step + ITEMS == STEPS) {
    const Maybe tail = walk.step(passed.fold, own.cut || !step, total);
    LineState(args.common, tile, TAILS).store(tail.state);
  }
  __syncthreads();
  write_results(tile, ends);
}
