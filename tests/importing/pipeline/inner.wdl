version 1.0

workflow check {
    input { File reads }
    scatter (word in ["bad", "worse"]) {
        call search { input: reads = reads, word = word }
    }
}

task search {
    input { File reads  String word }
    command <<<
        if grep -q ~{word} ~{reads}; then echo "error: found ~{word}" >&2; exit 2; fi
    >>>
}
