# Counters and flags that threads share without a lock.

from libc.stdint cimport int64_t


cdef extern from * nogil:
    """
    #define atomic_add(place, amount) __atomic_add_fetch(place, amount, __ATOMIC_SEQ_CST)
    #define atomic_get(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
    #define atomic_set(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
    #define atomic_note(place, value) __atomic_store_n(place, value, __ATOMIC_RELAXED)
    """
    # Returns the new value.
    int64_t atomic_add(int64_t* place, int64_t amount)
    int64_t atomic_get(const int64_t* place)
    void atomic_set(int64_t* place, int64_t value)
    # A store that orders nothing else, for time stamps and statistics.
    void atomic_note(int64_t* place, int64_t value)
