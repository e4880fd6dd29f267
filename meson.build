project(
  'hetreg',
  'c',
  'cython',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

subdir('csrc')
subdir('src/hetreg')
