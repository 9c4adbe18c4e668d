// The operator applied to memory: what both kinds of kernel do with one element.

#include "fold/layout.h"

// ---- Operands: the inputs, the outputs, then the seeds. The host lists them:
//
//   EACH_ARRAY       F(operand, type, numbers of an element, alignment of an element)
//   EACH_STORED      F(member of Inputs, type, where it is), and likewise
//   EACH_RESULT      of Outputs, and
//   EACH_CARRIED     of Seeds
//   EACH_POSITION    F(member of Inputs, operand, cursor): its value is its offset

// With its alignment known, an element is moved in the widest loads and stores that fit.
#define BLOCK(i, T, size, alignment) \
  typedef struct { T at[size]; } __attribute__((aligned(alignment))) Block##i;
EACH_ARRAY(BLOCK)

#define POINTER(i, T, size, alignment) global T* array##i;
typedef struct { EACH_ARRAY(POINTER) Places places; Offsets start; } Buffers;

#define DENSE(i, cursor, k) ((global Block##i*)(buffers.array##i + offsets.of[cursor]))->at[k]
#define SPARSE(i, cursor, k) buffers.array##i[offsets.of[cursor] + buffers.places.of[k]]

// One element of each input that is in memory.
#define MEMBER(n, T, number) T m##n;
typedef struct { EACH_STORED(MEMBER) } Element;

#define LOAD(n, T, number) loaded.m##n = number;

INLINE Element load(Buffers buffers, Offsets offsets) {
  Element loaded;
  EACH_STORED(LOAD)
  return loaded;
}

INLINE Inputs inputs_of(Element element, Offsets offsets) {
  Inputs inputs;
#define FROM_ELEMENT(n, T, number) inputs.m##n = element.m##n;
#define FROM_OFFSET(n, i, cursor) inputs.m##n = offsets.of[cursor];
  EACH_STORED(FROM_ELEMENT)
  EACH_POSITION(FROM_OFFSET)
  return inputs;
}

INLINE void store(Buffers buffers, Offsets offsets, Outputs outputs) {
#define STORE(n, T, number) number = outputs.m##n;
  EACH_RESULT(STORE)
}

// A kernel combines in many places, and each would compile a long operator again.
#if !INLINED
static __attribute__((noinline)) State called_combine(State a, State b, Parameters parameters) {
  return combine(a, b, parameters);
}
#define combine called_combine
#endif

// ---- Prefixes.

// A state, or nothing yet: an operator need have no identity.
typedef struct { State state; bool exists; } Prefix;

INLINE Prefix some(State state) { return (Prefix){state, true}; }

INLINE Prefix none(void) { return (Prefix){.exists = false}; }

INLINE State appended(Prefix prefix, State later, Parameters parameters) {
  return prefix.exists ? combine(prefix.state, later, parameters) : later;
}

INLINE Prefix joined(Prefix earlier, Prefix later, Parameters parameters) {
  return later.exists ? some(appended(earlier, later.state, parameters)) : earlier;
}

// What is carried into a span that starts at `offsets`, if `wanted`.
INLINE Prefix carried_in(Buffers buffers, Offsets offsets, bool wanted, Parameters parameters) {
#if HAS_SEED
  if (wanted) {
    Seeds loaded;
    EACH_CARRIED(LOAD)
    return some(seed(loaded, parameters));
  }
#endif
  return none();
}

// A scan's output. `prefix` is all that came before a run, `earlier` is the run up to the element
// `own`, and `through` includes it. The prefix joins last, so that it cannot swallow small terms.
INLINE Outputs scanned(
    Prefix prefix, Prefix earlier, Inputs own, State through, Parameters parameters) {
#if EXCLUSIVE
  prefix = joined(prefix, earlier, parameters);
#if HAS_EMPTY
  if (!prefix.exists) return empty(parameters);
#endif
#if HAS_EMIT
  return emit(prefix.state, own, parameters);
#else
  return finish(prefix.state, parameters);
#endif
#else
  return finish(appended(prefix, through, parameters), parameters);
#endif
}
