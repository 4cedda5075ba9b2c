from jobgpu.cli import main

main()
