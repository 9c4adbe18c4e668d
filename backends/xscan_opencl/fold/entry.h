// The kernel: gathers its arguments, and hands them to `fold`.

typedef struct { Places places; Layout layout; } Given;
#if INDIRECT  // It is too large to pass by value.
#define GIVEN global const Given* pointer
#define given (*pointer)
#else
#define GIVEN Given given
#endif

#define ARGUMENT(i, T, size, alignment) global T* array##i,
#define START(i, T, size, alignment) array##i + given.places.of[i],
#define POSITION(n, i, cursor) buffers.start.of[cursor] = given.places.of[i];
#define KNOWN(loop, cursor, value) layout.loop.stride.of[cursor] = value;

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void sweep(
    EACH_ARRAY(ARGUMENT) Parameters parameters, GIVEN) {
  Buffers buffers = {EACH_ARRAY(START) given.places, {{0}}};
  Layout layout = given.layout;
  EACH_POSITION(POSITION)
  EACH_KNOWN_STRIDE(KNOWN)
  local Shared shared;
  fold(buffers, layout, &shared, parameters);
}
