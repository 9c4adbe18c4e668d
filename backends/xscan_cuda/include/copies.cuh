// Moving a tile's worth of a strided array between global and shared memory.
//
// An array's `Layout` says whether time is its fast axis (BY_TIME: its tiles are then stored
// transposed), whether that axis is CONTIGUOUS, whether its lines also start at multiples of 16
// bytes (ALIGNED), and whether they then hold only WHOLE pieces.
#pragma once
#include "include/tiles.cuh"

// Up to 64 tokens of one sequence.
struct Chunk { int start, count; };

constexpr int PIECE = 8;                            // the elements of a line that move together
constexpr int PIECES = TILE * TILE / PIECE / WARPGROUP;  // of a tile, for each thread
constexpr int PIECE_SPACING = TILE / PIECES;        // in lines

template <class T> using Piece = Vector<T, PIECE>;
typedef Vector<u32, PIECE / 2> PackedPiece;

DEVICE int piece_index() { return thread_rank() % (TILE / PIECE); }
DEVICE int piece_line(int j) { return thread_rank() / (TILE / PIECE) + j * PIECE_SPACING; }

// Shared memory for an operand's tile, or for a result on its way out.
template <class Half, int PARTS> struct alignas(1024) TileBuffer {
  u8 bytes[PARTS * TILE_BYTES];

  template <bool TRANSPOSED = false> DEVICE Tile<Half, PARTS, TRANSPOSED> tile() const {
    return {shared_address(this)};
  }

  DEVICE u32 piece_address(int part, int j) const {
    return tile().piece(part, piece_line(0), piece_index()) + j * PIECE_SPACING * TILE_ROW_BYTES;
  }

  // A result of several parts is kept as floats, permuted like a tile to avoid bank conflicts.
  DEVICE float* number(int row, int column) {
    return reinterpret_cast<float*>(bytes) + row * TILE + (column ^ row / 2 % 4 * 8);
  }

  template <bool TRANSPOSED = false> DEVICE void set_result(const Accumulator& sums) {
    if constexpr (PARTS == 1) tile<TRANSPOSED>().store(sums);
    else each_pair([&](int k, int i) {
      const int row = pair_row(i), column = pair_column(k, i);
      const Pair pair = sums.get(k, i);
      if constexpr (!TRANSPOSED) pair_at(number(row, column), 0) = pair;
      else *number(column, row) = pair.first, *number(column + 1, row) = pair.second;
    });
  }

  DEVICE void set_result(int row, int column, float value) {
    const u32 address = tile().piece(0, row, column / PIECE) + column % PIECE * sizeof(Half);
    if constexpr (PARTS == 1) shared_at<Half>(address) = cast<Half>(value);
    else *number(row, column) = value;
  }

  // One of this thread's pieces of a result.
  template <class T> DEVICE Piece<T> result(int j) {
    if constexpr (PARTS == 1) return shared_at<Piece<T>>(piece_address(0, j));
    const Piece<float>& numbers = vector_at<PIECE>(number(piece_line(j), PIECE * piece_index()));
    Piece<T> piece;
#pragma unroll
    for (int i = 0; i < PIECE; ++i) piece.item[i] = cast<T>(numbers.item[i]);
    return piece;
  }
};

template <class T> DEVICE Pair pair_of(const Piece<T>& piece, int i) {
  if constexpr (sizeof(T) == 2) return unpack<T>(*reinterpret_cast<const u32*>(piece.item + i));
  else return {cast<float>(piece.item[i]), cast<float>(piece.item[i + 1])};
}

template <class T> DEVICE Piece<T> operator+(Piece<T> a, const Piece<T>& b) {
#pragma unroll
  for (int i = 0; i < PIECE; i += 2) {
    const Pair sum = pair_of(a, i) + pair_of(b, i);
    if constexpr (sizeof(T) == 4) pair_at(a.item, i) = sum;
    else *reinterpret_cast<u32*>(a.item + i) = pack<T>(sum.first, sum.second);
  }
  return a;
}

// A piece of halves that starts `skipped` bytes into an aligned 8-byte word. It is read as the
// words that its `count` elements lie in.
struct StraddlingPiece {
  Vector<u32, 2> words[3];

  DEVICE void fetch(const void* start, int skipped, int count, bool exists) {
    const auto* first = reinterpret_cast<const Vector<u32, 2>*>((const u8*)start - skipped);
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      words[i] = {};
      if (exists && count > 0 && 8 * i < skipped + 2 * count) words[i] = first[i];
    }
  }

  DEVICE PackedPiece extract(int skipped, int count) const {
    const auto word = [&](int i) {
      return skipped & 4 ? words[(i + 1) / 2].item[(i + 1) % 2] : words[i / 2].item[i % 2];
    };
    PackedPiece piece;
#pragma unroll
    for (int i = 0; i < PIECE / 2; ++i) {
      const u32 wanted = 2 * i + 1 < count ? 0xffffffff : 2 * i < count ? 0xffff : 0;
      piece.item[i] = __funnelshift_r(word(i), word(i + 1), 8 * skipped) & wanted;
    }
    return piece;
  }
};

// One thread's pieces of up to 64 tokens and 64 columns of an array.
template <class T, class Layout, int PARTS = 1> struct GlobalTile {
  static constexpr bool VECTORS = Layout::WHOLE;
  static constexpr bool STRADDLES = sizeof(T) == 2 && Layout::CONTIGUOUS && !VECTORS;

  i64 line_stride, item_stride;
  T* first;
  int lines, items;  // how many lines exist, and how many elements of each piece
  Piece<T> pieces[PIECES];
  StraddlingPiece straddling[PIECES];

  DEVICE GlobalTile(const Array<T>& array, int batch, Chunk chunk, int head, int column,
                    int columns)
      : line_stride(array.stride[Layout::BY_TIME ? 3 : 1]),
        item_stride(Layout::CONTIGUOUS ? 1 : array.stride[Layout::BY_TIME ? 1 : 3]),
        first(array.at(batch, chunk.start, head, column) + piece_line(0) * line_stride +
              PIECE * piece_index() * item_stride),
        lines(Layout::BY_TIME ? columns : chunk.count),
        items(clamp((Layout::BY_TIME ? chunk.count : columns) - PIECE * piece_index(), 0, PIECE)) {}

  DEVICE T* start(int j) const {
    return (T*)((u8*)first + j * PIECE_SPACING * sizeof(T) * line_stride);
  }

  DEVICE int count(int j) const { return piece_line(j) < lines ? items : 0; }

  // The same for all of a thread's pieces, since they are a multiple of four lines apart.
  DEVICE int skipped() const { return u64(first) % 8; }

  // Starts to read into registers. Elements that do not exist are zero.
  DEVICE void fetch() {
#pragma unroll
    for (int j = 0; j < PIECES; ++j) {
      pieces[j] = {};
      if constexpr (STRADDLES) {
        straddling[j].fetch(start(j), skipped(), items, piece_line(j) < lines);
      } else if constexpr (VECTORS) {
        if (count(j)) pieces[j] = vector_at<PIECE>(start(j));
      } else if constexpr (GIVEN<T>) {
#pragma unroll
        for (int i = 0; i < PIECE; ++i)
          if (i < count(j)) pieces[j].item[i] = start(j)[i * item_stride];
      }
    }
  }

  DEVICE Piece<T> fetched(int j) const {
    if constexpr (STRADDLES) {
      const PackedPiece piece = straddling[j].extract(skipped(), items);
      return reinterpret_cast<const Piece<T>&>(piece);
    } else {
      return pieces[j];
    }
  }

  DEVICE void write(int j, const Piece<T>& piece) const {
    if constexpr (VECTORS) {
#pragma unroll
      for (int i = 0; i < PIECE; i += 16 / sizeof(T))
        store_if(count(j), start(j) + i, reinterpret_cast<const u32*>(piece.item + i));
    } else {
#pragma unroll
      for (int i = 0; i < PIECE; ++i)
        if (i < count(j)) start(j)[i * item_stride] = piece.item[i];
    }
  }

  // Writes a buffer's result, or adds it to what is there.
  template <class Half> DEVICE void copy_from(TileBuffer<Half, PARTS>& matrix, bool adds) {
    if (adds) fetch();
    Piece<T> results[PIECES];
#pragma unroll
    for (int j = 0; j < PIECES; ++j) results[j] = matrix.template result<T>(j);
#pragma unroll
    for (int j = 0; j < PIECES; ++j) write(j, adds ? results[j] + fetched(j) : results[j]);
  }

  // A copy to shared memory is in two halves, so that several can wait for memory together.
  // Aligned halves need no registers, and may still be on their way after `end_copy`.
  static constexpr bool DIRECT = PARTS == 1 && sizeof(T) == 2 && Layout::ALIGNED;

  // Asks L2 for a tile that will be waited for. The threads name two places in each line.
  DEVICE void prepare_copy() const {
    const int j = piece_index() % PIECES;
    if (!DIRECT && count(j)) prefetch(start(j));
  }

  DEVICE void begin_copy() {
    if constexpr (!DIRECT) fetch();
  }

  template <class Half> DEVICE void end_copy(TileBuffer<Half, PARTS>& matrix) const {
#pragma unroll
    for (int j = 0; j < PIECES; ++j) {
      if constexpr (DIRECT) {
        copy_async(matrix.piece_address(0, j), start(j), count(j) * sizeof(T));
      } else if constexpr (PARTS == 1) {
        shared_at<Piece<T>>(matrix.piece_address(0, j)) = fetched(j);
      } else {
        const Piece<T> piece = fetched(j);
        PackedPiece parts[PARTS];
#pragma unroll
        for (int i = 0; i < PIECE / 2; ++i) {
          Pair pair = pair_of(piece, 2 * i);
#pragma unroll
          for (auto& part : parts) part.item[i] = take_part<Half>(pair);
        }
#pragma unroll
        for (int part = 0; part < PARTS; ++part)
          shared_at<PackedPiece>(matrix.piece_address(part, j)) = parts[part];
      }
    }
  }

  template <class Half> DEVICE void copy_to(TileBuffer<Half, PARTS>& matrix) {
    begin_copy();
    end_copy(matrix);
  }
};
