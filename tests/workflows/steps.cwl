cwlVersion: v1.2
class: Workflow
$namespaces: {cwltool: "http://commonwl.org/cwltool#"}
hints:
  cwltool:Secrets: {secrets: [login]}
requirements:
  ScatterFeatureRequirement: {}
  SubworkflowFeatureRequirement: {}
  InlineJavascriptRequirement: {}
inputs:
  samples: File[]
  login: string
outputs: {}
steps:
  search:
    scatter: sample
    in: {sample: samples}
    out: []
    run:
      class: CommandLineTool
      baseCommand: [grep, absent]
      successCodes: [1]
      inputs: {sample: {type: File, inputBinding: {}}}
      outputs: {}
  outer:
    in: {login: login}
    out: []
    run:
      class: Workflow
      inputs: {login: string}
      outputs: {}
      steps:
        blank:
          in: {}
          out: [nothing]
          run:
            class: CommandLineTool
            baseCommand: [sh, -c, 'env > "$0"; touch blank.txt']
            arguments: [$("ENV_FILE")]
            inputs: {}
            outputs: {nothing: {type: File, outputBinding: {glob: blank.txt}}}
        forgetful:
          in: {login: login, table: blank/nothing}
          out: [result]
          run:
            class: CommandLineTool
            baseCommand: [sh, -c, 'echo "$0" >&2; cp "$1" result.csv']
            inputs:
              login: {type: string, inputBinding: {position: 1}}
              table: {type: File, inputBinding: {position: 2}}
            outputs: {result: {type: File, outputBinding: {glob: result.tsv}}}
  slow:
    in: {}
    out: []
    run:
      class: CommandLineTool
      requirements: {ToolTimeLimit: {timelimit: 1}}
      baseCommand: [sleep, "600"]
      inputs: {}
      outputs: {}
