#include "snug/cli/command.h"

int main(int argc, char** argv) { return snug::run_command(argc, argv); }
