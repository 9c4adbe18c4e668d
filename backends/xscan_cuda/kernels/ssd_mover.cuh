// The mover: the only team that reads x, B, C and z, and writes y.
//
// An operand's `Layout` says whether time is its contiguous axis, in which case its tiles are stored
// transposed, and whether its lines are contiguous and start at multiples of 16 bytes.

constexpr int PIECE = 8;                               // elements; a piece of a tile's line
constexpr int PIECES = TILE * TILE / PIECE / TEAM;     // of a tile, for each thread

template <class T> using Piece = Vector<T, PIECE>;

template <class T> DEVICE Pair pair_of(const Piece<T>& piece, int i) {
  if constexpr (sizeof(T) == 2) return unpack<T>(*reinterpret_cast<const u32*>(piece.item + i));
  else return {cast<float>(piece.item[i]), cast<float>(piece.item[i + 1])};
}

DEVICE int piece_index() { return team_rank() % (TILE / PIECE); }
DEVICE int piece_line(int j) { return team_rank() / (TILE / PIECE) + j * (TILE / PIECES); }

// Up to 64 tokens and 64 columns of an operand in global memory, seen as a tile's lines.
template <class T, class Layout> struct Window {
  T* origin;
  i64 line_stride, item_stride;
  int lines, items;

  DEVICE Window(const Array<T>& array, int batch, Chunk chunk, int head, int column, int columns)
      : origin(array.at(batch, chunk.start, head, column)),
        line_stride(array.stride[Layout::BY_TIME ? 3 : 1]),
        item_stride(Layout::ALIGNED ? 1 : array.stride[Layout::BY_TIME ? 1 : 3]),
        lines(Layout::BY_TIME ? columns : chunk.count),
        items(Layout::BY_TIME ? chunk.count : columns) {}

  // Where this thread's piece `j` starts, and how many of its elements exist.
  DEVICE T* start(int j) const {
    return origin + piece_line(j) * line_stride + PIECE * piece_index() * item_stride;
  }

  DEVICE int count(int j) const {
    return piece_line(j) < lines ? clamp(items - PIECE * piece_index(), 0, PIECE) : 0;
  }

  DEVICE Piece<T> read(int j) const {
    Piece<T> piece = {};
    if constexpr (Layout::ALIGNED && Layout::WHOLE) {
      if (count(j)) piece = vector_at<PIECE>(start(j));
    } else {
#pragma unroll
      for (int i = 0; i < PIECE; ++i)
        if (i < count(j)) piece.item[i] = start(j)[i * item_stride];
    }
    return piece;
  }

  DEVICE void write(int j, const Piece<T>& piece) const {
    if constexpr (Layout::ALIGNED && Layout::WHOLE) {
      if (count(j)) vector_at<PIECE>(start(j)) = piece;
    } else {
#pragma unroll
      for (int i = 0; i < PIECE; ++i)
        if (i < count(j)) start(j)[i * item_stride] = piece.item[i];
    }
  }

  DEVICE void prefetch_lines() const {
    const int line = team_rank() / 2, item = team_rank() % 2 * TILE / 2;
    if (line < lines && item < items) prefetch(origin + line * line_stride + item * item_stride);
  }

  DEVICE void copy_to(Matrix& matrix) const {
    const auto place = [&](int part, int j) {
      return matrix.tile().piece(part, piece_line(j), piece_index());
    };
    if constexpr (PARTS == 1 && Layout::ALIGNED) {
#pragma unroll
      for (int j = 0; j < PIECES; ++j) copy_async(place(0, j), start(j), count(j) * sizeof(T));
    } else {
      Piece<T> pieces[PIECES];
#pragma unroll
      for (int j = 0; j < PIECES; ++j) pieces[j] = read(j);
#pragma unroll
      for (int j = 0; j < PIECES; ++j) {
        if constexpr (PARTS == 1) {
          shared_at<Piece<T>>(place(0, j)) = pieces[j];
        } else {
          Vector<u32, PIECE / 2> parts[PARTS];
#pragma unroll
          for (int i = 0; i < PIECE / 2; ++i) {
            Pair pair = pair_of(pieces[j], 2 * i);
#pragma unroll
            for (auto& part : parts) part.item[i] = take_part<Half>(pair);
          }
#pragma unroll
          for (int part = 0; part < PARTS; ++part)
            shared_at<Vector<u32, PIECE / 2>>(place(part, j)) = parts[part];
        }
      }
    }
  }
};

DEVICE float fast_silu(float z) { return z * fast_reciprocal(1 + fast_exp2(-LOG2_E * z)); }
DEVICE Pair fast_silu(Pair z) { return {fast_silu(z.first), fast_silu(z.second)}; }

template <class Y, class T, class Z> DEVICE Piece<Y> gated(Piece<T> values, Piece<Z> gates) {
  Piece<Y> result;
#pragma unroll
  for (int i = 0; i < PIECE; i += 2) {
    Pair pair = pair_of(values, i);
    if constexpr (GIVEN<Z>) pair = pair * fast_silu(pair_of(gates, i));
    if constexpr (SAME<Y, float>) pair_at(result.item, i) = pair;
    else *reinterpret_cast<u32*>(result.item + i) = pack<Y>(pair.first, pair.second);
  }
  return result;
}

struct Mover {
  const Work& work;

  // A unit's columns of x, y or z.
  template <class Layout, class T>
  DEVICE Window<T, Layout> of_unit(const Array<T>& array, Chunk chunk, int number) const {
    const Unit unit = work.unit(number);
    return {array, work.batch, chunk, unit.head, unit.first_row, unit.rows};
  }

  // A panel of B or C.
  template <class Layout, class T>
  DEVICE Window<T, Layout> of_panel(const Array<T>& array, Chunk chunk, int panel) const {
    const int column = panel * TILE;
    return {array, work.batch, chunk, work.group, column, lesser(STATE_SIZE - column, TILE)};
  }

  static DEVICE void announce(Barrier& barrier) {
    barrier.arrive_after_copies();
    arrive_as_warp(barrier);
  }

  // Gates the y that a carrier has left in place of x, and writes it out.
  DEVICE void drain(Stage& stage, int number) const {
    typedef Types::y Y;
    const auto y = of_unit<Layouts::y>(work.layer.y, stage.chunk, number);
    Piece<Types::z> gates[PIECES];
    if constexpr (GIVEN<Types::z>) {
#pragma unroll
      for (int j = 0; j < PIECES; ++j)
        gates[j] = of_unit<Layouts::z>(work.layer.z, stage.chunk, number).read(j);
    }
#pragma unroll
    for (int j = 0; j < PIECES; ++j) {
      Matrix& matrix = stage.x[number];
      const u32 halves = matrix.tile().piece(0, piece_line(j), piece_index());
      float* const floats = matrix.number(piece_line(j), PIECE * piece_index());
      if constexpr (PARTS > 1) y.write(j, gated<Y>(vector_at<PIECE>(floats), gates[j]));
      else if constexpr (GIVEN<Types::z>) y.write(j, gated<Y>(shared_at<Piece<Y>>(halves), gates[j]));
      else y.write(j, shared_at<Piece<Y>>(halves));
    }
  }

  DEVICE void drain(Stage& stage) const {
    if constexpr (!SUMMARY) {
#pragma unroll
      for (int number = 0; number < UNITS; ++number) drain(stage, number);
      sync_threads(MOVER_BARRIER, TEAM);
    }
  }

  // Asks L2 for the next chunk's x, and for the z that will be needed when this chunk is drained.
  DEVICE void look_ahead(Chunk chunk) const {
    const int start = chunk.start + chunk.count;
    const Chunk next{start, lesser(work.end - start, TILE)};
#pragma unroll
    for (int number = 0; number < UNITS; ++number) {
#if PREFETCH & 1
      of_unit<Layouts::x>(work.layer.x, next, number).prefetch_lines();
#endif
#if PREFETCH & 2
      if constexpr (GIVEN<Types::z> && !SUMMARY)
        of_unit<Layouts::z>(work.layer.z, chunk, number).prefetch_lines();
#endif
    }
#if PREFETCH & 4
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel) {
      of_panel<Layouts::B>(work.layer.B, next, panel).prefetch_lines();
      if (!SUMMARY) of_panel<Layouts::C>(work.layer.C, next, panel).prefetch_lines();
    }
#endif
  }

  // On the first lap each stage counts as done, with an empty chunk to drain.
  DEVICE void run() const {
    Ring ring;
    work.each_chunk([&](Chunk chunk) {
      Stage& stage = ring.stage();
      stage.done.await(ring.lap ^ 1);
#pragma unroll
      for (int panel = 0; panel < PANELS; ++panel) {
        of_panel<Layouts::B>(work.layer.B, chunk, panel).copy_to(stage.B[panel]);
#if !SUMMARY
        of_panel<Layouts::C>(work.layer.C, chunk, panel).copy_to(stage.C[panel]);
#endif
      }
      announce(stage.loaded);
      drain(stage);
#pragma unroll
      for (int number = 0; number < UNITS; ++number)
        of_unit<Layouts::x>(work.layer.x, chunk, number).copy_to(stage.x[number]);
      if (team_rank() == 0) stage.chunk = chunk;
      announce(stage.ready);
      look_ahead(chunk);
      ring.advance();
    });
#pragma unroll 1
    for (int left = STAGES; left > 0; --left, ring.advance()) {
      ring.stage().done.await(ring.lap ^ 1);
      drain(ring.stage());
    }
  }
};
