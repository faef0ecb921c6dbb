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

/* ZeroMQ and spdlog order their threads with atomics that the sanitizer cannot see. Only ZeroMQ uses
   secretbox, and it closes a socket's descriptor on a thread of its own. */
const char* __tsan_default_suppressions(void) {
  return "race:libzmq.so\ncalled_from_lib:libzmq.so.5\nrace:crypto_secretbox\nrace:link::Socket::~Socket\n"
         "race:spdlog::pattern_formatter::~pattern_formatter\n";
}

/* MPICH leaks, in modules that it has unloaded by the time that they could be named. */
int MPI_Finalize(void) __attribute__((weak));
int __lsan_is_turned_off(void) { return MPI_Finalize != 0; }
