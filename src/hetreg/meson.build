numpy_headers = run_command(
  py,
  ['-c', 'import numpy; print(numpy.get_include())'],
  check: true,
).stdout().strip()

foreach name : ['arrow', 'blas', 'codes', 'column', 'rows', 'solution', 'target']
  py.extension_module(
    name,
    '_kernels' / name + '.pyx',
    c_args: ['-I' + numpy_headers, '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION'],
    cython_args: [
      '-I' + meson.project_source_root() / 'src',
      '-Xboundscheck=False,wraparound=False,cdivision=True,initializedcheck=False',
    ],
    include_directories: kernel_headers,
    dependencies: name == 'target' ? [kernels] : [],
    subdir: 'hetreg/_kernels',
    install: true,
  )
endforeach

install_subdir(
  '.',
  install_dir: py.get_install_dir() / 'hetreg',
  strip_directory: true,
  exclude_files: ['meson.build'],
  install_tag: 'python-runtime',
)
