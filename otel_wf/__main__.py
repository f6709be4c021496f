from otel_wf.cli.main import main

main()
