// Moving a tile of halves between global and shared memory with the copy engine: see bulk.cuh.
//
// This does what `GlobalTile` does, in one instruction of one thread. tile_maps.py makes the maps.
#pragma once
#include "include/bulk.cuh"
#include "include/copies.cuh"

// Where a tile starts in an array of (batch, time, head, column).
struct Place {
  int batch;
  Chunk chunk;
  int head, column;
};

// A chunk must end after 64 tokens or at the length.
template <bool BY_TIME = false> struct TileMap {
  TensorMap map;

  static DEVICE Corner corner(Place place) {
    const int start = place.chunk.start;
    if constexpr (BY_TIME) return {{start, place.column, place.head, place.batch}};
    return {{place.column, start, place.head, place.batch}};
  }

  template <class Matrix> DEVICE void load(Matrix& matrix, Place place, Barrier& barrier) const {
    load_box(shared_address(&matrix), map, corner(place), TILE_BYTES, barrier);
  }

  template <class Matrix> DEVICE void store(Matrix& matrix, Place place, bool adds = false) const {
    if (adds) add_box(map, corner(place), shared_address(&matrix));
    else store_box(map, corner(place), shared_address(&matrix));
  }
};

// Copies a small struct.
template <class T> DEVICE void load_struct(T& target, const T& source, Barrier& barrier) {
  static_assert(alignof(T) % 16 == 0);
  load_bytes(shared_address(&target), &source, sizeof(T), barrier);
}
