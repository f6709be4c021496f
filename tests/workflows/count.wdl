version 1.1

workflow count {
  input {
    Array[File] samples
  }
  scatter (sample in samples) {
    call lines { input: sample = sample }
  }
  output {
    Array[Int] counts = lines.n
    Array[String] parents = lines.traceparent
  }
}

task lines {
  input {
    File sample
  }
  command <<<
    wc -l < ~{sample} > n
    echo "${TRACEPARENT:-none}" > parent
    dd if=/dev/zero bs=200M count=1 | sleep 150
    exit 3
  >>>
  runtime {
    container: "toil-test:1"
    returnCodes: [3]
    memory: "1 GiB"
  }
  output {
    Int n = read_int("n")
    String traceparent = read_string("parent")
  }
}
