// The copies of the backward kernels, by all of a warpgroup: for any layout and type, on any GPU.
#pragma once
#include "layers/ssd/backward/pass.cuh"

// A panel of S or G, byte for byte as it lies in shared memory. Each warp moves its own rows.
struct Checkpoint {
  u8 bytes[PARTS * TILE_BYTES];

  static DEVICE u32 offset(int part, int j) {
    return part * TILE_BYTES + 16 * ((warp_rank() * PIECES + j) * WARP + lane_id());
  }

  DEVICE void store(const Accumulator& panel, Buffer& staging) {
    staging.tile().store(panel);
    __syncwarp();
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      PackedPiece pieces[PIECES];
#pragma unroll
      for (int j = 0; j < PIECES; ++j)
        pieces[j] = shared_at<PackedPiece>(shared_address(&staging) + offset(part, j));
#pragma unroll
      for (int j = 0; j < PIECES; ++j) store_if(true, bytes + offset(part, j), pieces[j].item);
    }
    __syncwarp();
  }

  DEVICE void copy_to(Buffer& matrix, bool saved) const {
#pragma unroll
    for (int j = 0; j < PARTS * PIECES; ++j) {
      const u32 at = offset(j / PIECES, j % PIECES);
      copy_async(shared_address(&matrix) + at, bytes + at, saved ? 16 : 0);
    }
  }
};

DEVICE Checkpoint* checkpoint(const Backward& pass, u32 interval, u32 unit, bool forward) {
  const u32 number = (interval * pass.heads * UNITS_PER_HEAD + unit) * 2 + forward;
  return pass.checkpoints + u64(number) * PANELS;
}

// Copies tiles of one array, paying for the address of the first one only.
template <class T, class Layout> struct Source {
  typedef GlobalTile<T, Layout, PARTS> Tile;
  const Array<T>& array;
  T* const origin;

  DEVICE Source(const Array<T>& array, int batch, int time, int head, int column)
      : array(array), origin(Tile(array, batch, {time}, head, column, 0).first) {}

  // The position is relative to the first.
  DEVICE Tile at(Chunk chunk, u32 head, u32 column, int columns) const {
    Tile tile(array, 0, chunk, 0, 0, columns);
    tile.first = origin + u32(chunk.start) * array.stride[1] + head * array.stride[2] +
                 column * (Layout::CONTIGUOUS && !Layout::BY_TIME ? 1 : array.stride[3]);
    return tile;
  }
};

// Copies a small struct, by one warp.
template <class T> DEVICE void copy_struct(T& target, const T& source) {
#pragma unroll
  for (int first = 0; first < sizeof(T); first += 16 * WARP) {
    const int at = first + 16 * lane_id();
    if (at < sizeof(T)) copy_async(shared_address(&target) + at, (const u8*)&source + at);
  }
}

template <bool FORWARD>
using RowSource = Source<If<FORWARD, Types::x, Types::dy>, typename Direction<FORWARD>::RowLayout>;

template <bool FORWARD>
using ColumnSource =
    Source<If<FORWARD, Types::B, Types::C>, typename Direction<FORWARD>::ColumnLayout>;

// Picks one of two arrays, whose type is T.
template <class T, class A, class B>
DEVICE const Array<T>& either(bool first, const Array<A>& a, const Array<B>& b) {
  return first ? reinterpret_cast<const Array<T>&>(a) : reinterpret_cast<const Array<T>&>(b);
}

// LIKE is a direction whose types and layouts are those of `forward`.
template <bool LIKE>
DEVICE RowSource<LIKE> row_source(const Backward& pass, bool forward, int batch, int time, int head,
                                  int row) {
  typedef If<LIKE, Types::x, Types::dy> T;
  return {either<T>(forward, pass.layer.x, pass.layer.dy), batch, time, head, row};
}

template <bool LIKE>
DEVICE ColumnSource<LIKE> column_source(const Backward& pass, bool forward, int batch, int group,
                                        int panel) {
  typedef If<LIKE, Types::B, Types::C> T;
  const Array<T>& array = either<T>(forward, pass.layer.B, pass.layer.C);
  return {array, batch, 0, group, pass.round.column(panel)};
}
