// What depends only on the offsets or the labels, and serves every line and every operator.
//
// GIVEN is their type. KEY can hold the number of groups, which is the key of a label that is in
// none, and PLACE the length.

#include "include/common.h"

// All but the first seven say where in the scratch an array lies, in bytes.
typedef struct {
  long stride, length, groups, reverse, shift, span, longest;
  long keys, order, counts, out, out_order;
} Index;

#define KERNEL(name)                                                          \
  kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void name(        \
      global const GIVEN* given, long first, global uchar* scratch, Index index)
#define GIVEN_AT(i) ((long)given[first + (i) * index.stride])
#define IN_SCRATCH(T, name) ((global T*)(scratch + index.name))

// Set `found` to the first `i` below `count` at which `value` is at least `wanted`, or to `count`.
#define SEARCH(found, i, count, value, wanted)              \
  long found = 0;                                           \
  for (long left = count; left > 0;) {                      \
    const long i = found + left / 2;                        \
    if ((value) < (wanted)) found = i + 1, left--;          \
    left /= 2;                                              \
  }

// ---- A stable sort of the labels, a digit at a time from the lowest, in tiles.

#define DIGITS (1 << BITS)
#define TILE (GROUP * ITEMS)
#define DIGIT(key) ((key) >> index.shift & DIGITS - 1)
#define EACH_OF_TILE(i) _Pragma("unroll 5") for (int k = 0, i = item; k < ITEMS; k++, i += GROUP)

INLINE KEY key_of(long label, long groups) { return (ulong)label < groups ? label : groups; }

#define KEY_AT(i) (index.shift ? IN_SCRATCH(KEY, keys)[i] : key_of(GIVEN_AT(i), index.groups))

// How often each digit occurs in each tile. The host scans these counts.
KERNEL(count_digits) {
  local uint counts[DIGITS];
  const int item = get_local_id(0);
  const long tile = get_group_id(0), start = tile * TILE;
  const int size = least(TILE, index.length - start);
  for (int digit = item; digit < DIGITS; digit += GROUP) counts[digit] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_OF_TILE(i) {
    local uint* count = counts + DIGIT(KEY_AT(start + (i < size ? i : 0)));
    if (i < size) GROUP == 1 ? ++*count : atomic_inc(count);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int digit = item; digit < DIGITS; digit += GROUP)
    IN_SCRATCH(PLACE, counts)[digit * get_num_groups(0) + tile] = counts[digit];
}

// Sorts a tile in local memory, where a work-item ranks ITEMS neighbours, and writes it in runs.
KERNEL(move_digits) {
  local KEY keys[TILE];
  local ushort sources[TILE], ranks[(DIGITS + 2) * GROUP], sums[GROUP];
  local PLACE moves[DIGITS];
  const int item = get_local_id(0);
  const long tile = get_group_id(0), start = tile * TILE;
  const int size = least(TILE, index.length - start);
// In order of digit and then work-item. The gaps spread the scan below over the banks.
#define RANK(n) ranks[(n) + (n) / DIGITS * 2]
#define RANK_OF(key) RANK((uint)DIGIT(key) * GROUP + item)
  local ushort* mine = &RANK(item * DIGITS);

  for (int n = 0; n < DIGITS; n++) mine[n] = 0;
  EACH_OF_TILE(i) keys[i] = KEY_AT(start + (i < size ? i : 0));
  barrier(CLK_LOCAL_MEM_FENCE);
  const int from = item * ITEMS, to = least(from + ITEMS, size);
  for (int i = from; i < to; i++) RANK_OF(keys[i])++;
  barrier(CLK_LOCAL_MEM_FENCE);

  ushort sum = 0, before = 0;
  for (int n = 0; n < DIGITS; n++) sum += mine[n];
  for (int width = 1; width < GROUP; width *= 2) {
    sums[item] = before + sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item >= width) before += sums[item - width];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  for (int n = 0; n < DIGITS; n++) sum = mine[n], mine[n] = before, before += sum;
  barrier(CLK_LOCAL_MEM_FENCE);

  for (int digit = item; digit < DIGITS; digit += GROUP) {
    const long at = digit * get_num_groups(0) + tile;
    moves[digit] = (at ? IN_SCRATCH(PLACE, counts)[at - 1] : 0) - RANK(digit * GROUP);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = from; i < to; i++) sources[RANK_OF(keys[i])++] = i;
  barrier(CLK_LOCAL_MEM_FENCE);

  EACH_OF_TILE(i) if (i < size) {
    const int source = sources[i];
    const PLACE place = moves[DIGIT(keys[source])] + i;
    IN_SCRATCH(KEY, out)[place] = keys[source];
    IN_SCRATCH(PLACE, out_order)[place] =
      index.shift ? IN_SCRATCH(PLACE, order)[start + source] : start + source;
  }
}

// The offsets of the groups among the sorted keys.
KERNEL(find_offsets) {
  const long group = get_global_id(0);
  if (group > index.groups) return;
  SEARCH(offset, i, index.length, IN_SCRATCH(KEY, keys)[i], group)
  IN_SCRATCH(PLACE, out)[group] = offset;
}

// ---- For each run of a scan, a bit for each element before which a group starts.

// `at` is the boundary before that element, counted from the start of the axis.
#define EACH_CUT(statement, is_cut)                                                  \
  const long start = get_global_id(0) * RUN;                                         \
  if (start >= index.length) return;                                                 \
  const int size = least(RUN, index.length - start);                                 \
  uint cuts = 0;                                                                     \
  for (int k = 0; k < size; k++) {                                                   \
    const long at = (index.reverse ? index.length - start - size + 1 : start) + k;   \
    statement;                                                                       \
    cuts |= (is_cut) << (index.reverse ? size - 1 - k : k);                          \
  }                                                                                  \
  IN_SCRATCH(ushort, out)[get_global_id(0)] = cuts;

KERNEL(cut_at_offsets) {
  long next = -1;
  EACH_CUT(
    if (next < at) {
      SEARCH(found, i, index.groups, GIVEN_AT(i), at)
      next = GIVEN_AT(found);
    },
    next <= at || at < GIVEN_AT(0))
}

KERNEL(cut_at_keys) {
  global const KEY* keys = IN_SCRATCH(KEY, keys);
  EACH_CUT(, !at || at == index.length || keys[at - 1] != keys[at] || keys[at] == index.groups)
}

// One level up, where `keys` are the cuts below.
KERNEL(cut_totals) { EACH_CUT(, IN_SCRATCH(ushort, keys)[at] != 0) }

// ---- Where totals are wanted.

#define MOST_LEAPS 128

// For each `span` of elements, whether it may meet a group of more than `longest`. Groups are
// judged `shift` at a time, by their length together.
KERNEL(find_long_groups) {
  const long span = get_global_id(0), start = span * index.span;
  if (start >= index.length) return;
#define OFFSET(i) clamp(GIVEN_AT(i), 0L, index.length)
  SEARCH(group, i, index.groups, OFFSET(i + 1), start + 1)
  const long end = least(start + index.span, OFFSET(index.groups));
  long reached = OFFSET(group);
  for (int leap = 0; leap < MOST_LEAPS && reached < end; leap++) {
    group = least(group + index.shift, index.groups);
    if (OFFSET(group) - reached > index.longest) break;
    reached = OFFSET(group);
  }
  IN_SCRATCH(uchar, out)[span] = reached < end;
}
