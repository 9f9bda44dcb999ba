project(
  'fusionpy',
  'c',
  'cython',
  version: run_command(
    'sed', '-n', 's/^__version__ = "\\(.*\\)"$/\\1/p', 'fusionpy/__init__.py',
    check: true,
  ).stdout().strip(),
  meson_version: '>=1.10',
  default_options: ['buildtype=release', 'optimization=2'],
)

fs = import('fs')
python = import('python').find_installation(pure: false)
hashing = [dependency('libsodium'), dependency('libxxhash')]
verbs = [dependency('libibverbs'), dependency('librdmacm')]
threads = dependency('threads')
krb5 = dependency('krb5')
gssapi = dependency('krb5-gssapi')
openssl = dependency('openssl', version: '>=3.0')
libraries_by_directory = {'rpc/gss': gssapi, 'transport': openssl}

cython_include = meson.current_build_dir() / 'cython-include'
run_command(
  python,
  files('tools/prepare_cython.py'),
  meson.current_source_dir(),
  cython_include,
  files('fusionpy/xdr/constants.py'),
  check: true,
)

add_project_arguments('-D_GNU_SOURCE', '-fno-strict-aliasing', language: 'c')
add_project_arguments(
  '-I' + cython_include,
  '-Xcdivision=True,boundscheck=False,wraparound=False,binding=False,auto_pickle=False',
  language: 'cython',
)

# After adding a file, touch this one, so that Meson looks again.
sources = run_command('find', 'cext', '-name', '*.pyx', '-printf', '%P\n', check: true).stdout().split()

foreach source : sources
  directory = fs.parent(source)
  python.extension_module(
    fs.stem(source),
    'cext' / source,
    cython_args: ['--module-name', 'fusionpy._native.@0@.@1@'.format(directory.replace('/', '.'), fs.stem(source))],
    dependencies: [threads, hashing, verbs, krb5, libraries_by_directory.get(directory, [])],
    build_subdir: directory,
    install: true,
    install_tag: 'runtime',
    subdir: 'fusionpy/_native' / directory,
  )
endforeach

# "./run build" leaves extensions among the sources. In a wheel they would replace those just compiled.
built_in_place = run_command(
  'find', 'fusionpy', '(', '-name', '*.so', '-o', '-name', '*.pyc', ')', '-printf', '%P\n',
  check: true,
).stdout().split()
install_subdir(
  'fusionpy',
  exclude_files: built_in_place,
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
)
