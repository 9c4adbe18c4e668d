// Small arrays that are derived from offsets or sorted labels, once for all the lines.
#include "groups/entries.cuh"

struct Arguments {
  u8 *entries, *written[4], *scratch;
  u64 parameters;
  Extent extent;
  i64 threads, option;
};

// Calls `work(entries, number)` in each thread that has any to do.
template <typename Work>
DEVICE void each(const Arguments& args, Work work) {
  const i64 number = i64(blockIdx.x) * Policy::THREADS + threadIdx.x;
  if (number < args.threads) work(Entries(args.entries, args.extent), number);
}

// Clears the marks, 16 to a thread, but for those of the elements that are in no group.
extern "C" __global__ void mark_strays(Arguments args) {
  each(args, [&](const Entries& offsets, i64 number) {
    const i64 first = offsets.offset(0), end = offsets.offset(offsets.groups);
    struct alignas(16) { u8 bytes[16]; } marks;
#pragma unroll
    for (int at = 0; at < 16; ++at)
      marks.bytes[at] = 16 * number + at < first || 16 * number + at >= end;
    reinterpret_cast<decltype(marks)*>(args.written[0])[number] = marks;
  });
}

// Marks the first element of each group, or with `option` the last.
extern "C" __global__ void mark_offsets(Arguments args) {
  each(args, [&](const Entries& offsets, i64 number) {
    const i64 position = offsets.offset(number) - args.option;
    if (0 <= position && position < offsets.length) args.written[0][position] = 1;
  });
}

// The same for sorted labels, with the strays.
extern "C" __global__ void mark_labels(Arguments args) {
  each(args, [&](const Entries& labels, i64 position) {
    const i64 neighbour = position + (args.option ? 1 : -1), own = labels[position];
    const bool at_end = neighbour < 0 || neighbour == labels.length;
    args.written[0][position] = at_end || own == labels.groups || own != labels[neighbour];
  });
}

extern "C" __global__ void find_offsets(Arguments args) {
  each(args, [&](const Entries& labels, i64 group) {
    reinterpret_cast<Entry*>(args.written[0])[group] =
        first_where(0, labels.length, [&](i64 at) { return labels[at] >= group; });
  });
}

// For each tile of `option` steps: the first offset that lies past its start; the group that ends
// in it but began earlier, or -1; and whether a group begins in it. Last, whether empty groups
// come before all tiles.
extern "C" __global__ void bound_tiles(Arguments args) {
  each(args, [&](const Entries& offsets, i64 tile) {
    const i64 start = tile * args.option, end = start + args.option, count = offsets.groups + 1;
    const i64 next = first_where(0, count, [&](i64 at) { return offsets.offset(at) > start; });
    const i64 before = next ? offsets.offset(next - 1) : start;
    const i64 after = next < count ? offsets.offset(next) : end + 1;
    reinterpret_cast<i64*>(args.written[0])[tile] = next;
    reinterpret_cast<i64*>(args.written[1])[tile] = before < start && after <= end ? next - 1 : -1;
    args.written[2][tile] = before == start || after < end;
    if (!tile) *args.written[3] = next > 1;
  });
}
