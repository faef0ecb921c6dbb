/* The sanitizers' options. They are linked into every program, because a sandbox has a fixed environment. */

/* The leak check needs ptrace, which the sandbox forbids; scripts/sanitize turns it on outside. A fault is
   left to the kernel, since tests crash workers on purpose and the catalog's trial process may crash in LMDB.
 */
const char* __asan_default_options(void) {
  return "detect_leaks=0:verify_asan_link_order=0:handle_segv=0:handle_sigbus=0:quarantine_size_mb=16";
}

const char* __ubsan_default_options(void) { return "print_stacktrace=1"; }

const char* __tsan_default_options(void) {
  return "halt_on_error=1:history_size=4:handle_segv=0:handle_sigbus=0:atexit_sleep_ms=0";
}

/* ZeroMQ orders its threads with atomics that the sanitizer cannot see. ZeroMQ's own threads
   decrypt with libsodium, write a message's user, and close a socket's descriptor. A race that is found and
   then suppressed takes milliseconds, so those two libraries' calls are not followed at all. The C
   library's lock on the time zone is unseen too. */
const char* __tsan_default_suppressions(void) {
  return "called_from_lib:libzmq.so.5\ncalled_from_lib:libsodium.so\nrace:libzmq.so\nrace:user_of\n"
         "race:link::Socket::~Socket\nrace:link::Socket::close\nrace:libstalling_disk.so\nrace:tzset_"
         "internal\n";
}

/* MPICH leaks, in modules that it has unloaded by the time that they could be named. */
int MPI_Finalize(void) __attribute__((weak));
int __lsan_is_turned_off(void) { return MPI_Finalize != 0; }
