version 1.0
# One run with a failure of each kind. Give Cromwell the failure mode ContinueWhilePossible.

import "inner.wdl"

workflow faults {
    input {
        Array[File] samples
        File tool
        String api_token
    }
    scatter (sample in samples) {
        call inner.check { input: reads = sample }
    }
    call cut { input: size = 5000 }
    call cut as again { input: size = if defined(cut.packed) then 5000 else 0 }
    call unpack { input: packed = cut.packed, api_token = api_token }
    call flaky
    call misnamed
    call tolerated
    call boxed { input: reads = samples[1], tool = tool }
}

task cut {
    input { Int size }
    command <<< seq 9999 | gzip | head -c ~{size} > cut.gz >>>
    output { File packed = "cut.gz" }
}

task unpack {
    input { File packed  String api_token }
    command <<<
        echo "logging in with ~{api_token}" >&2
        gzip -dc ~{packed} > plain.txt
    >>>
}

task flaky {
    command <<< [[ $PWD == *attempt-2* ]] || { echo 'error: not this time' >&2; exit 3; } >>>
    runtime { maxRetries: 1 }
}

task misnamed {
    command <<< echo made > Out.txt >>>
    output { File out = "out.txt" }
}

task tolerated {
    command <<< exit 1 >>>
    runtime { continueOnReturnCode: [0, 1] }
}

task boxed {
    input { File reads  File tool }
    command <<<
        read -r path < ~{write_lines([reads])}
        ~{tool} "$path"
    >>>
    runtime { docker: "toil-test:1" }
}
