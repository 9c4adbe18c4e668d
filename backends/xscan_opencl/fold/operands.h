// The operator applied to memory: what both kinds of kernel do with one element.

#include "fold/layout.h"

// ---- Arguments. The operands are the inputs, the outputs, then the seeds. Only the inputs of
// EACH_STORED are in memory: the value of one of EACH_POSITION is its offset.

#define EACH_BUFFER EACH_STORED(INPUT) EACH_OUTPUT(OUTPUT) EACH_SEED(SEED)
#define INPUT(n, T) BUFFER(const T, input##n)
#define OUTPUT(n, T) BUFFER(T, output##n)
#define SEED(n, T) BUFFER(const T, seed##n)

#define BUFFER(T, name) global T* name;
typedef struct { EACH_BUFFER } Buffers;
#undef BUFFER

// One element of each input that is in memory.
#define MEMBER(n, T) T m##n;
typedef struct { EACH_STORED(MEMBER) } Element;

INLINE Element load(Buffers buffers, Offsets offsets) {
  Element element;
#define LOAD(n, T) element.m##n = buffers.input##n[offsets.of[n]];
  EACH_STORED(LOAD)
  return element;
}

INLINE State lifted(Element element, Offsets offsets, Parameters parameters) {
  Inputs inputs;
#define FROM_ELEMENT(n, T) inputs.m##n = element.m##n;
#define FROM_OFFSET(n, T) inputs.m##n = offsets.of[n];
  EACH_STORED(FROM_ELEMENT)
  EACH_POSITION(FROM_OFFSET)
  return lift(inputs, parameters);
}

INLINE void store(Buffers buffers, Offsets offsets, Outputs outputs) {
#define STORE(n, T) buffers.output##n[offsets.of[FIRST_OUTPUT + n]] = outputs.m##n;
  EACH_OUTPUT(STORE)
}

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
    Seeds seeds;
#define LOAD_SEED(n, T) seeds.m##n = buffers.seed##n[offsets.of[FIRST_SEED + n]];
    EACH_SEED(LOAD_SEED)
    return some(seed(seeds, parameters));
  }
#endif
  return none();
}

// A scan's output. `prefix` is all that came before a run, `earlier` is the run up to the element
// `own`, and `through` includes it. The prefix joins last, so that it cannot swallow small terms.
INLINE Outputs scanned(
    Prefix prefix, Prefix earlier, State own, State through, Parameters parameters) {
#if EXCLUSIVE
  prefix = joined(prefix, earlier, parameters);
#if HAS_EMPTY
  if (!prefix.exists) return empty(parameters);
#endif
#if HAS_BEFORE
  return before(prefix.state, own, parameters);
#else
  return finish(prefix.state, parameters);
#endif
#else
  return finish(appended(prefix, through, parameters), parameters);
#endif
}
