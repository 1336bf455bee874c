/* Stands for a system library at link time. SYMBOLS is a list of STUB(name). */

#pragma clang diagnostic ignored "-Wincompatible-library-redeclaration"
#pragma clang diagnostic ignored "-Winvalid-noreturn"

#define STUB(name) \
  void name(void) {}

SYMBOLS
