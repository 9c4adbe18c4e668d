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

// Some tokens of the sequence that has a given number, packed or not.
struct Tokens {
  i64 sequence, batch, begin, end;

  DEVICE i64 count() const { return greater(end - begin, i64(0)); }
};

// The start of a `Layer`'s sizes. A step has a length of one.
struct Sequences {
  i64 batch, length, count;

  DEVICE Tokens whole(const Array<Types::indices>& cu_seqlens, i64 number) const {
    if constexpr (!PACKED) return {number, number, 0, length};
    return {number, 0, packed_offset(cu_seqlens, number, count, length),
            packed_offset(cu_seqlens, number + 1, count, length)};
  }

  // Each sequence is cut into pieces of `size` tokens, and all pieces are numbered in order. The
  // numbers leave gaps between packed sequences, so that none depends on the lengths before it.
  DEVICE i64 first_piece(Tokens sequence, i64 size) const {
    if constexpr (PACKED) return sequence.begin / size + sequence.sequence;
    return sequence.sequence * greater((length + size - 1) / size, i64(1));
  }

  // Returns the sequence that a piece belongs to. Each has at least one, which may be empty.
  DEVICE Tokens owner(const Array<Types::indices>& cu_seqlens, i64 piece, i64 size) const {
    if constexpr (!PACKED) {
      take(piece, greater((length + size - 1) / size, i64(1)));
      return whole(cu_seqlens, piece);
    }
    i64 low = 0;
    for (i64 high = count; high - low > 1;) {
      const i64 middle = (low + high) / 2;
      (packed_offset(cu_seqlens, middle, count, length) / size + middle <= piece ? low : high) =
          middle;
    }
    return whole(cu_seqlens, low);
  }

  // Returns a piece of its owner. One in a gap has no tokens.
  DEVICE Tokens piece_of(Tokens owner, i64 piece, i64 size) const {
    const i64 begin = owner.begin + (piece - first_piece(owner, size)) * size;
    return {owner.sequence, owner.batch, begin, lesser(begin + size, owner.end)};
  }
};
