from sac_analysis.cli.main import main

main()
