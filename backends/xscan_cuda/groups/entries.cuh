// Offsets or labels, of the type `Entry`. They may hold anything.
#pragma once

struct Extent {
  i64 stride, groups, length;
};

struct Entries : Extent {
  const Entry* entries;

  DEVICE Entries(const u8* buffer, const Extent& extent)
      : Extent(extent), entries(reinterpret_cast<const Entry*>(buffer)) {}

  DEVICE i64 operator[](i64 at) const { return entries[at * stride]; }

  // Within the axis.
  DEVICE i64 offset(i64 at) const {
    const Entry entry = entries[at * stride];
    return entry < Entry(1) ? 0 : u64(entry) < u64(length) ? i64(entry) : length;
  }
};

// The first number from `low` up to `high` for which a rising `test` holds, or else `high`.
template <typename Test>
DEVICE i64 first_where(i64 low, i64 high, Test test) {
  while (low < high) {
    const i64 middle = low + (high - low) / 2;
    if (test(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
