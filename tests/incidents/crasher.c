/* Copies files, or stdin, to stdout, and crashes on a line that says BAD.
 *   @LIST     the files that LIST names, one a line
 *   -x STEM   the file STEM.idx
 *   -e        the file that $READS names
 *   -o FILE   at the end, write FILE
 *   -d FILE   read FILE, deleting it first
 * Built with -DFIXED it does not crash. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void parse_record(const char *line) {
    volatile int *count = NULL;
#ifndef FIXED
    if (!strncmp(line, "BAD", 3)) *count = 1; /* the faulting line */
#endif
    fputs(line, stdout);
}

static FILE *opened(const char *path, const char *mode) {
    FILE *file = path ? fopen(path, mode) : NULL;
    if (!file) perror(path), exit(2);
    return file;
}

static void copy(FILE *file) {
    char line[4096];
    while (fgets(line, sizeof line, file)) parse_record(line);
}

int main(int argc, char **argv) {
    char path[4096], *output = NULL;
    fputs("crasher: reading\n", stderr);
    if (argc == 1) copy(stdin);
    for (int i = 1; i < argc; i++) {
        if (argv[i][0] == '@') {
            FILE *list = opened(argv[i] + 1, "r");
            while (fscanf(list, " %4095[^\n]", path) == 1) copy(opened(path, "r"));
        } else if (!strcmp(argv[i], "-x")) {
            snprintf(path, sizeof path, "%s.idx", argv[++i]);
            copy(opened(path, "r"));
        } else if (!strcmp(argv[i], "-e")) {
            copy(opened(getenv("READS"), "r"));
        } else if (!strcmp(argv[i], "-o")) {
            output = argv[++i];
        } else if (!strcmp(argv[i], "-d")) {
            FILE *file = opened(argv[++i], "r");
            unlink(argv[i]);
            copy(file);
        } else {
            copy(opened(argv[i], "r"));
        }
    }
    if (output) fputs("done\n", opened(output, "w"));
    return 0;
}
