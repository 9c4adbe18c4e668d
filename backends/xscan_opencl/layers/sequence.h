// Which tokens and which state belong to a sequence: of a batch, packed, or in a pool.

#include "include/array.h"

typedef struct {
  long batch, begin, end;  // Where its tokens are.
  long row;                // Of the states. Negative if it has none.
} Sequence;

// Whatever the indices hold, the tokens and the row are in bounds.
INLINE Sequence find_sequence(Array indices, long number, bool packed, long length, long states) {
  Sequence s = {number, 0, length, number};
  if (packed) {
    s.batch = 0;
    s.begin = clamp(load_index(indices, number), 0L, length);
    s.end = clamp(load_index(indices, number + 1), s.begin, length);
  } else if (indices.type != ABSENT) {
    const long slot = load_index(indices, number);
    s.row = slot < states ? slot : -1;
  }
  return s;
}
