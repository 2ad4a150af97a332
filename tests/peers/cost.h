/* What the peers of tests/cost share. Each row is a function cost_ROW that does one operation. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* Keeps a function whole and under its own name, with nothing known about its arguments. */
#define MEASURED __attribute__((noipa))

#define REQUIRE(condition) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition); \
			exit(1); \
		} \
	} while (0)

/* Sleeps between tries, because the card is software that needs the processor. */
#define AWAIT(condition) \
	for (time_t deadline = time(NULL) + 60; !(condition); usleep(1000)) \
		REQUIRE(time(NULL) < deadline)

enum { MESSAGE_BYTES = 8, BATCH = 32, ROUNDS = 32 };
