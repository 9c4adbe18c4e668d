// Sequences that are packed along the length.
#pragma once
#include "include/arrays.cuh"

constexpr bool PACKED = GIVEN<Types::indices>;

// Where one of `sequences` starts. Within the length, whatever `cu_seqlens` holds.
template <class Int>
DEVICE Int packed_offset(const Array<Types::indices>& cu_seqlens, Int number, Int sequences,
                         Int length) {
  if (number >= sequences) return length;
  return number == 0 ? 0 : clamp(cu_seqlens.get<i64>(number), i64(0), i64(length));
}
