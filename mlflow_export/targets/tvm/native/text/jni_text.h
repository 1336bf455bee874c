/* The part of jni.c that only a library with a tokenizer has. */

#include "wordpiece.h"

#define GetStringUTFChars JNI(169, const char *, jobject, void *)
#define ReleaseStringUTFChars JNI(170, void, jobject, const char *)
#define NewIntArray JNI(179, jobject, int32_t)

/* Returns the status and then the tokens' fields, or NULL with the JVM's exception pending. */
EXPORT jobject JAVA(nativeTokenize)(JNIEnv *env, jobject class, jobject text, jobject pair) {
  (void)class;
  const char *first = GetStringUTFChars(env, text, NULL);
  if (!first) return NULL;
  const char *second = pair ? GetStringUTFChars(env, pair, NULL) : NULL;
  jobject result = NULL;
  if (second || !pair) {
    mlx_list tokens;
    int status = mlx_find_tokens(&mlx_tokenizer_tables, first, second, 1, &tokens);
    int32_t fields = (int32_t)(tokens.count * (sizeof(mlx_token) / sizeof(int32_t)));
    if ((result = NewIntArray(env, 1 + fields))) {
      SetIntArrayRegion(env, result, 0, 1, &status);
      if (fields) SetIntArrayRegion(env, result, 1, fields, tokens.items);
    }
    free(tokens.items);
  }
  if (second) ReleaseStringUTFChars(env, pair, second);
  ReleaseStringUTFChars(env, text, first);
  return result;
}
