// Reduces the groups that end in a tile, in one walk.
//
// The block marks their last elements. Each thread folds its run, and leaves each result in shared
// memory in the place of that element, from where the block writes them in order. Two states are
// left for the groups that cross a tile's edge: the head of each line, up to its first mark, and
// the tail after its last. Empty groups are written too, unless a tile has too many: it then sets
// a flag that they are LEFT.
#include "groups/entries.cuh"
#include "groups/segments.cuh"

// The operands after the outputs. The first two have a state for each line of each tile.
#define COUNT(...) +1
constexpr int OWN_OPERANDS = 0 EACH_INPUT_OPERAND(COUNT) EACH_OUTPUT_OPERAND(COUNT);
#undef COUNT
enum { HEADS = OWN_OPERANDS, TAILS, OFFSETS, BOUNDS, LEFT };

struct OffsetArguments {
  Arguments tiles;
  i64 capacity;  // of the arrays of states
  Extent extent;
};

DEVICE void leave_state(const OffsetArguments& args, const Tile& tile, int array, State state) {
  const Coord line = {own_coord().outer, 0, own_coord().inner}, extent = tile.extent(0);
  if (!(Policy::SPLIT && line < Coord{extent.outer, 1, extent.inner})) return;
  const States states = {args.tiles.buffers[array], args.capacity};
  states.store(tile.origin(array, 1) + tile.offset(array, line), state);
}

// The offsets that lie past a tile's start, and not past its end.
struct Ends {
  Entries offsets;
  i64 start, first, count;

  DEVICE Ends(const OffsetArguments& args, const Tile& tile)
      : offsets(tile.args.buffers[OFFSETS], args.extent), start(tile.first_step()) {
    const i64* bounds = reinterpret_cast<i64*>(tile.args.buffers[BOUNDS]);
    first = bounds[tile.along], count = bounds[tile.along + 1] - first;
  }

  // More than the tile has steps are mostly those of empty groups, and are searched, not listed.
  DEVICE int candidates() const { return min(count, i64(STEPS)); }

  // Calls `visit(group, its last step)` if a candidate ends one. Before the first is group -1, and
  // the last step of an empty one is -1.
  template <typename Visit>
  DEVICE void at(int candidate, Visit visit) const {
    i64 number = first + candidate;
    if (count > STEPS) {
      const auto past = [&](i64 at) { return offsets.offset(at) > start + candidate; };
      number = first_where(first, first + count - 1, past);
    }
    const i64 end = offsets.offset(number), step = end - 1 - start;
    const bool has_elements = !number || offsets.offset(number - 1) < end;
    if (0 <= step && step < STEPS && (count <= STEPS || step == candidate))
      visit(number - 1, has_elements ? int(step) : -1);
  }
};

// An empty group keeps the `element` that is given.
template <int OPERAND, typename T, int NUMBERS>
DEVICE void write_group_result(const Tile& tile, i64 group, int step, Coord line,
                               Pack<T, NUMBERS> element) {
  const u32 slot = (line.outer * STEPS + step) * LANES + line.inner;
  if (step >= 0) element = *SharedTile<OPERAND, T, NUMBERS>::at(slot);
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
#if HAS_EMPTY
  const Outputs none = empty(tile.args.parameters);
#else
  const Outputs none = {};
#endif
  const int jobs = candidates * (OUTER > 1 ? extent.outer : 1);
#pragma unroll 2
  for (int job = own_run(); job < jobs; job += THREADS / LANES) {
    const Coord line = {OUTER > 1 ? job / candidates : 0, 0, own_lane()};
    ends.at(job - line.outer * candidates, [&](i64 group, int step) {
#define WRITE(n, member, T, NUMBERS) \
  write_group_result<n>(tile, group, step, line, gather<NUMBERS>(none.member));
      if (group >= 0) { EACH_OUTPUT_OPERAND(WRITE) }
#undef WRITE
    });
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, Policy::MIN_BLOCKS)
    offsets(OffsetArguments args) {
  constexpr int WORDS = (STEPS + 31) / 32;
  __shared__ u32 marks[WORDS];
  const Parameters& parameters = args.tiles.parameters;
  const Tile tile(args.tiles, blockIdx.x);
  const Ends ends(args, tile);
  request_inputs(tile);
  for (int word = threadIdx.x; word < WORDS; word += THREADS) marks[word] = 0;
  __syncthreads();
#pragma unroll 2
  for (int candidate = threadIdx.x; candidate < ends.candidates(); candidate += THREADS)
    ends.at(candidate, [&](i64, int step) {
      if (step >= 0) atomicOr(&marks[step / 32], 1u << step % 32);
    });
  if (ends.count > STEPS && threadIdx.x == 0) *args.tiles.buffers[LEFT] = true;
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
  if (own_marks && !starts_group) {
    head = walk.step(passed.fold, !step, head);
    write_result(first_mark, finish(head.state, parameters));
    if (!(step && passed.cut)) leave_state(args, tile, HEADS, head.state);
  }
  if (step + ITEMS == STEPS)
    leave_state(args, tile, TAILS, walk.step(passed.fold, own.cut || !step, total).state);
  __syncthreads();
  write_results(tile, ends);
}
